"""The folder of tokenizer dictionaries. Lance reads it in every process that builds or searches a text index."""

import importlib.util
import os
from contextlib import suppress
from pathlib import Path

VARIABLE = "LANCE_LANGUAGE_MODEL_HOME"


def prepare(home: Path) -> Path:
    """The operator's folder, Lance's own if it is in use, or else one in the home."""
    lances = Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"), "lance/language_models")
    folder = Path(os.environ.get(VARIABLE) or (lances if os.path.isdir(lances) else home / "language_models"))
    os.environ[VARIABLE] = str(folder)
    package, link = importlib.util.find_spec("jieba"), folder / "jieba/default/dict.txt"
    if package and package.origin and not os.path.exists(link):
        with suppress(OSError):  # the folder is read-only, or another process has just done this
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)  # it led to an installation that is gone
            link.symlink_to(Path(package.origin).with_name("dict.txt"))
    return folder
