"""Brings a local model's files into the home, and reads from them how the model is meant to be used.

The copy is named by the digest of its files, so nothing that happens at the source can change a model.
"""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from lancegate.core.errors import InvalidInput, Unavailable
from lancegate.core.model_specs import EMBED, RERANK, Spec

TOKENIZER = "tokenizer.json"

Fetch = Callable[[str], Path | None]  # gives a file of the source, if it has one of that name

_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_BESIDE = (TOKENIZER, "tokenizer_config.json", "special_tokens_map.json", "config.json")
_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls", "lasttoken": "last_token"}
_ASKING = "Represent this sentence for searching relevant passages: "
# The query and document prefixes of model families that state them only in their documentation.
_PREFIXES = {
    r"\be5-(small|base|large)(?!.*instruct)": ("query: ", "passage: "),
    r"\bbge-(small|base|large)-en": (_ASKING, ""),
    r"\bnomic-embed-text": ("search_query: ", "search_document: "),
}


def install(asked: Spec, given: dict[str, Any], store: Path) -> Spec:
    """The spec, completed from the files. ``given`` holds the options that the admin chose."""
    fetch, commit, base = _open(asked.source, asked.commit)
    file = next((name for name in ([asked.file] if asked.file else _WEIGHTS) if fetch(name)), None)
    if file is None:
        raise InvalidInput(f"{asked.source} has no {asked.file or ' or '.join(_WEIGHTS)}.", field="source")
    digest = _copy(fetch, file, store)
    try:
        usage = _usage(fetch, base, asked.source)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InvalidInput(f"The settings of {asked.source} cannot be read: {error!r}", field="source") from error
    return replace(asked, commit=commit, file=file, digest=digest, **usage | given)


def folder_of(spec: Spec, store: Path) -> Path:
    """The folder of the model's files. They are fetched if absent, as on another machine or in a restored home."""
    if not (store / spec.digest).is_dir():
        try:
            digest = _copy(_open(spec.source, spec.commit)[0], spec.file, store)
        except InvalidInput as error:
            raise Unavailable(f"The files of the model {spec.name!r} cannot be fetched. {error.message}") from error
        if digest != spec.digest:
            raise Unavailable(f"The source of the model {spec.name!r} now holds other files than it was added with.")
    return store / spec.digest


def _open(source: str, commit: str | None) -> tuple[Fetch, str | None, str | None]:
    """Returns a function that fetches the source's files, the commit, and the name of the model's base model."""
    if os.path.isabs(source):
        if not os.path.isdir(source):
            raise InvalidInput(f"The server has no folder {source}.", field="source")
        return lambda name: path if (path := Path(source, name)).is_file() else None, None, None
    import huggingface_hub

    def refusal(error: Exception) -> InvalidInput:
        reason = str(error).strip().partition("\n")[0][:300]
        return InvalidInput(f"{source} cannot be fetched from Hugging Face: {reason}", field="source")

    try:
        found = huggingface_hub.model_info(source, revision=commit, timeout=30)
    except Exception as error:  # the hub's exceptions, and those of its HTTP client
        raise refusal(error) from error
    names = {each.rfilename for each in found.siblings or ()}

    def fetch(name: str) -> Path | None:
        try:
            return Path(huggingface_hub.hf_hub_download(source, name, revision=found.sha)) if name in names else None
        except Exception as error:
            raise refusal(error) from error

    base = found.card_data and found.card_data.get("base_model")
    return fetch, found.sha, base[0] if base and isinstance(base, list) else base


def _copy(fetch: Fetch, file: str, store: Path) -> str:
    digest = hashlib.sha256()
    store.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=store) as scratch:
        folder = Path(scratch, "model")
        for name in (file, f"{file}_data", f"{file}.data", *_BESIDE):
            if path := fetch(name):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with shutil.copyfile(path, folder / name).open("rb") as copy:
                    digest.update(name.encode() + hashlib.file_digest(copy, "sha256").digest())
                    os.fsync(copy.fileno())
        try:
            folder.rename(store / digest.hexdigest())
        except OSError:
            if not (store / digest.hexdigest()).is_dir():  # else the same files are already installed
                raise
    return digest.hexdigest()


def _json(fetch: Fetch, name: str) -> Any:
    return json.loads(path.read_bytes()) if (path := fetch(name)) else {}


def _usage(fetch: Fetch, base: str | None, source: str) -> dict[str, Any]:
    config, limit = _json(fetch, "config.json"), _json(fetch, "tokenizer_config.json").get("model_max_length")
    limit = limit if isinstance(limit, int) and limit < 2**20 else config.get("max_position_embeddings", 512)
    if any(name.endswith("ForSequenceClassification") for name in config.get("architectures", ())):
        return {"task": RERANK, "max_tokens": limit}
    if base and not fetch("modules.json"):  # an export to ONNX often leaves sentence-transformers' settings behind
        fetch = _open(base, None)[0]
    modules = {each["type"].rpartition(".")[2]: each["path"] for each in _json(fetch, "modules.json")}
    if unknown := modules.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise InvalidInput(f"{source} needs a {min(unknown)} layer, which this server cannot run.", field="source")
    modes = _json(fetch, f"{modules['Pooling']}/config.json") if "Pooling" in modules else {"pooling_mode": "mean"}
    chosen = [key.removeprefix("pooling_mode_") for key, is_on in modes.items() if is_on is True and "_mode_" in key]
    pooling = "+".join(chosen) or modes["pooling_mode"]
    if _POOLINGS.get(pooling, pooling) not in _POOLINGS.values():
        raise InvalidInput(f"{source} pools by {pooling}, which this server cannot do.", field="source")
    names = f"{source} {base} {config.get('_name_or_path')}".lower()
    query, document = next((pair for family, pair in _PREFIXES.items() if re.search(family, names)), ("", ""))
    prompts = _json(fetch, "config_sentence_transformers.json").get("prompts") or {}
    return {
        "task": EMBED,
        "pooling": _POOLINGS.get(pooling, pooling),
        "normalize": "Normalize" in modules or not modules,
        "max_tokens": _json(fetch, "sentence_bert_config.json").get("max_seq_length") or limit,
        "query_prefix": prompts.get("query") or query,
        "document_prefix": prompts.get("document") or prompts.get("passage") or document,
    }
