"""Turns a compiled MeCab dictionary, as Python packages ship them, back into the source that Lindera reads."""

import functools
import itertools
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

_HEADER = struct.Struct("<6I3I4x32s")  # six numbers, the sizes of the three parts, and the character set
_ENTRY = struct.Struct("<HH2xhI4x")  # left and right context, cost, and where its features begin
_NAME_BYTES = 32


def write_source(compiled: Path, source: Path) -> None:
    for target, lines in (
        ("words.csv", _entries(compiled / "sys.dic")),
        ("unk.def", _entries(compiled / "unk.dic")),
        ("char.def", _character_classes(compiled / "char.bin")),
    ):
        with (source / target).open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
    _write_costs(compiled / "matrix.bin", source / "matrix.def")


def _entries(file: Path) -> Iterator[str]:
    data = file.read_bytes()
    *_, trie_size, entries_size, _, charset = _HEADER.unpack_from(data)
    entries_at, encoding = _HEADER.size + trie_size, charset.rstrip(b"\0").decode()
    for word, value in _keys(data[_HEADER.size : entries_at]):
        quoted, (first, count) = word.decode(encoding).replace('"', '""'), divmod(value, 256)
        quoted = f'"{quoted}"' if set(quoted) & set('",') else quoted
        for number in range(first, first + count):
            left, right, cost, offset = _ENTRY.unpack_from(data, entries_at + number * _ENTRY.size)
            start = entries_at + entries_size + offset
            features = data[start : data.index(b"\0", start)].decode(encoding)
            yield f"{quoted},{left},{right},{cost},{features}"


def _keys(trie: bytes) -> Iterator[tuple[bytes, int]]:
    """The keys and values of a double-array trie.

    A node's child for a byte is at its base plus the byte plus one, and has that base as its check. The child at the
    base itself holds the value of the key that ends there.
    """
    bases, checks = np.frombuffer(trie, "<i4").reshape(-1, 2).T.tolist()
    node_of = {base: node for node, base in enumerate(bases) if base > 0}

    @functools.cache
    def key(base: int) -> bytes:
        node = node_of[base]
        return key(checks[node]) + bytes([node - checks[node] - 1]) if node else b""

    return ((key(node), -base - 1) for node, base in enumerate(bases) if base < 0 and checks[node] == node)


def _character_classes(file: Path) -> Iterator[str]:
    """Each character has 18 bits for its classes, 8 for its main one, and then that one's length, group and invoke."""
    data = file.read_bytes()
    (count,) = struct.unpack_from("<I", data)
    names = [name.rstrip(b"\0").decode() for name in struct.unpack_from(f"{_NAME_BYTES}s" * count, data, 4)]
    characters = np.frombuffer(data, "<u4", offset=4 + count * _NAME_BYTES).tolist()
    rules = {bits >> 18 & 255: f"{bits >> 31} {bits >> 30 & 1} {bits >> 26 & 15}" for bits in characters}
    yield from (f"{name} {rules.get(number, '0 1 0')}" for number, name in enumerate(names))
    for bits, run in itertools.groupby(range(len(characters)), characters.__getitem__):
        codes, main = list(run), bits >> 18 & 255
        others = [name for number, name in enumerate(names) if bits >> number & 1 and number != main]
        if names[main] != "DEFAULT":
            yield " ".join([f"0x{codes[0]:04X}..0x{codes[-1]:04X}", names[main], *others])


def _write_costs(file: Path, target: Path) -> None:
    data = file.read_bytes()
    lefts, rights = struct.unpack_from("<HH", data)
    right, left = np.indices((rights, lefts), np.uint16).reshape(2, -1)
    costs = pa.table({"left": left, "right": right, "cost": np.frombuffer(data, "<i2", offset=4)})
    with target.open("wb") as output:
        output.write(f"{lefts} {rights}\n".encode())
        pyarrow.csv.write_csv(costs, output, pyarrow.csv.WriteOptions(include_header=False, delimiter=" "))
