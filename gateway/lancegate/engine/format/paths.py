"""The names of Lance's files and folders, from the root of a table or of a branch."""

import re
import secrets
from urllib.parse import quote, unquote

VERSIONS, DATA, DELETIONS, INDICES = "_versions", "data", "_deletions", "_indices"
TRANSACTIONS = "_transactions"
REFS, TAGS, BRANCHES, TREE = "_refs", "_refs/tags", "_refs/branches", "tree"  # only under the table's own root
VERSION_HINT = f"{VERSIONS}/latest_version_hint.json"
MANIFEST_SUFFIX = ".manifest"

_DATA_SUFFIX = ".lance"
_MANIFEST = re.compile(rf"({TREE}/.+/)?{VERSIONS}/[^/]+\.manifest")
# Lance's current manifest names count down from this, in 20 digits, so the newest sorts first. Old names count up.
_TOP, _DIGITS = 2**64 - 1, 20


def manifest(version: int, *, newest_first: bool = True) -> str:
    number = f"{_TOP - version:0{_DIGITS}}" if newest_first else version
    return f"{VERSIONS}/{number}{MANIFEST_SUFFIX}"


def manifests(version: int) -> tuple[str, str]:
    """Where a version's manifest may be, under each naming scheme."""
    return manifest(version), manifest(version, newest_first=False)


def sorts_newest_first(path: str) -> bool:
    return len(path) == len(manifest(0))


def version_of(path: str) -> int:
    """The version whose manifest has this path, or 0 for any other file."""
    folder, _, name = path.partition("/")
    number = name.removesuffix(MANIFEST_SUFFIX)
    if folder != VERSIONS or number == name or not number.isdecimal():
        return 0
    return _TOP - int(number) if sorts_newest_first(path) else int(number)


def next_manifest(uri: str) -> str:
    """The URI that the next version's manifest will have."""
    root, folder, name = uri.rsplit("/", 2)
    path = f"{folder}/{name}"
    return f"{root}/{manifest(version_of(path) + 1, newest_first=sorts_newest_first(path))}"


def is_manifest(path: str) -> bool:
    """Whether the path is that of a manifest, on main or on any branch."""
    return bool(_MANIFEST.fullmatch(path))


def is_inside(path: str) -> bool:
    """Whether a path read from a table's files stays inside the table's folder."""
    return not (path.startswith("/") or ".." in path.split("/") or "://" in path)


def branch_folder(branch: str) -> str:
    return f"{TREE}/{branch}"


def branch_root(uri: str, branch: str | None) -> str:
    return f"{uri}/{branch_folder(branch)}" if branch else uri


def reference(folder: str, name: str) -> str:
    """The file of a tag or a branch, in ``TAGS`` or ``BRANCHES``."""
    return f"{folder}/{quote(name, safe='')}.json"


def reference_name(file_name: str) -> str | None:
    return unquote(file_name.removesuffix(".json")) if file_name.endswith(".json") else None


def new_data_file_name() -> str:
    return secrets.token_hex(25) + _DATA_SUFFIX


def data_file(name: str) -> str:
    return f"{DATA}/{name}"


def blob_folder(data_file: str) -> str:
    """A data file's large blobs lie in a folder beside it."""
    return data_file.removesuffix(_DATA_SUFFIX)


def blob_file(data_file: str, blob_id: int) -> str:
    return f"{blob_folder(data_file)}/{reversed_bits(blob_id, 32)}.blob"


def index_folder(segment_id: object) -> str:
    return f"{INDICES}/{segment_id}"


def reversed_bits(number: int, width: int) -> str:
    """How Lance names numbered files, to spread them over a store's partitions."""
    return f"{number:0{width}b}"[::-1]
