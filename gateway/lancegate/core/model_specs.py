"""All that is needed to run a model, whichever process does so."""

from dataclasses import dataclass, field

ONNX, OPENAI = KINDS = ("onnx", "openai")
EMBED, RERANK = TASKS = ("embed", "rerank")
POOLINGS = ("mean", "cls", "last_token")


@dataclass(frozen=True)
class Spec:
    name: str
    kind: str
    task: str = EMBED
    revision: str = ""  # specs with the same revision give the same vectors
    dimensions: int | None = None
    max_tokens: int | None = None
    query_prefix: str = ""
    document_prefix: str = ""
    # A local model
    source: str = ""
    commit: str | None = None  # on Hugging Face
    file: str = ""
    digest: str = ""  # of its files
    pooling: str | None = None
    normalize: bool | None = None
    added_tokens: int = 0  # tokens added to each text: the special tokens and the prefix
    # An endpoint
    url: str = ""
    model: str = ""
    api_key: str = field(default="", repr=False)
