"""Finds the separator and the header of a CSV file from its first lines, or says which of them is in doubt."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from lancegate.core.errors import InvalidInput
from lancegate.services.transfers.imports import spellings
from lancegate.services.transfers.imports.chunks import MAX_LINE, File, lines_of, open_text, problem, shown
from lancegate.services.transfers.imports.options import ReadOptions

SEPARATORS = ",;\t|"
SAMPLE_ROWS = 200
SAMPLE_CHARACTERS = 2**20

_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\s*', re.IGNORECASE)  # Excel's convention
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")

Record = tuple[int, list[str]]  # the line on which it starts, and its fields

csv.field_size_limit(MAX_LINE)


@dataclass(frozen=True)
class Layout:
    separator: str
    header_line: int
    names: dict[int, str]  # by position; a column with neither name nor values has none
    notes: list[str]


class Quoted(str):
    """A value whose quotes matter: without them it would be trimmed, or null."""


def records(file: File, lines: Iterable[str], separator: str, options: ReadOptions, skip: int = 0) -> Iterator[Record]:
    """The records that hold something, after ``skip`` lines that need not be CSV."""
    unparsed: list[str] = []

    def noted() -> Iterator[str]:
        for line in islice(lines, skip, None):
            unparsed.append(line)
            yield line

    reader = csv.reader(
        noted(),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if options.quotes else csv.QUOTE_NONE,
        skipinitialspace=options.trim,
        strict=True,
    )
    start = skip + 1
    try:
        for fields in reader:
            text = "".join(unparsed)
            unparsed.clear()
            if options.quotes and '"' in text:
                _mark_quoted(text, fields, options.trim)
            if _holds_something(fields):
                yield start, fields
            start = skip + reader.line_num + 1
    except csv.Error as error:
        message = "a quoted value is not closed, or has text after its closing quote."
        raise problem(file, start, f"{message} If quotes are ordinary text here, turn quotes off.", "quotes") from error


def _mark_quoted(text: str, fields: list[str], skips_spaces: bool) -> None:
    """The ``csv`` module does not say which values were quoted, so they are looked up in the record's text."""
    at = 0
    for index, field in enumerate(fields):
        while skips_spaces and text.startswith(" ", at):
            at += 1
        if text.startswith('"', at):
            at += field.count('"') + 2
            if not field or field != field.strip():
                fields[index] = Quoted(field)
        at += len(field) + 1


def _holds_something(fields: list[str]) -> bool:
    """Programs that quote every value write an empty row as ``"","",""``."""
    if fields and (fields[0].strip() or "".join(fields).strip()):
        return True
    return any(type(field) is Quoted and (field or len(fields) == 1) for field in fields)


def find_layout(file: File, options: ReadOptions, usual_separator: str) -> Layout:
    head = _head(file, options)
    declared = _SEPARATOR_LINE.fullmatch(head[0]) if head else None
    skip = options.header_line - 1 if options.header_line else int(bool(declared))
    separator = options.separator or (declared[1] if declared else _separator(file, head, options, skip))
    separator = separator or usual_separator
    sample = _sample(file, head, separator, options, skip)
    if not sample:
        with open_text(file, options.encoding) as stream:  # a broken or very long first record is not in the sample
            sample = list(islice(records(file, lines_of(file, stream), separator, options, skip), 1))
    if not sample:
        raise InvalidInput(f"{file.name} is empty" + (f" from line {skip + 1} on." if skip else "."))
    if _CONTROL.search("".join(sample[0][1])):
        message = f"this does not read as {options.encoding} text. Check the encoding and the format."
        raise problem(file, sample[0][0], message, "encoding")
    if options.header_line == 0:
        return Layout(separator, 0, {index: f"column_{index + 1}" for index in range(len(sample[0][1]))}, [])
    index = 0 if options.header_line else _header_index(file, sample)
    (line, header), notes = sample[index], []
    if index:
        notes.append(f"{file.name}: the header is on line {line}. The title above it is left out.")
    used = _filled(header).union(*(_filled(row[: len(header)]) for _, row in sample[index + 1 :]))
    names = {
        at: unicodedata.normalize("NFC", " ".join(header[at].split())) or f"column_{at + 1}" for at in sorted(used)
    }
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        message = f"two columns are named {shown(repeated[0])}. Rename one, or set header_line if this is no header."
        raise problem(file, line, message, "header_line")
    return Layout(separator, line, names, notes)


def _head(file: File, options: ReadOptions) -> list[str]:
    head: list[str] = []
    size, above = 0, options.header_line or 0
    with open_text(file, options.encoding) as stream:
        for line in islice(lines_of(file, stream), above + 10 * SAMPLE_ROWS):
            head.append(line)
            if (size := size + len(line)) > SAMPLE_CHARACTERS:
                break
    return head


def _sample(file: File, head: list[str], separator: str, options: ReadOptions, skip: int) -> list[Record]:
    sample = []
    with suppress(InvalidInput):  # the head may end inside a quoted value; a real fault is reported when it is read
        for line, fields in islice(records(file, head, separator, options, skip), SAMPLE_ROWS):
            sample.append((line, [field.strip() for field in fields]))
    return sample


def _separator(file: File, head: list[str], options: ReadOptions, skip: int) -> str | None:
    """The one that splits most records into the same number of fields. None for a file of one column."""
    scores = {}
    for separator in SEPARATORS:
        widths = [len(fields) for _, fields in _sample(file, head, separator, options, skip)]
        if split := [width for width in widths if width > 1]:
            first = widths.index(split[0])
            if first == 0 or (len(split) > 1 and 2 * len(split) > len(widths) - first):
                scores[separator] = (first == 0 or not options.header_line, Counter(split).most_common(1)[0][1])
    best = [separator for separator, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and "\t" not in best:  # unlike the others, a tab is seldom part of a value
        choice = " or ".join(map(repr, best))
        raise InvalidInput(f"{file.name}: the separator could be {choice}. Set separator.", field="separator")
    return "\t" if "\t" in best else next(iter(best), None)


def _filled(fields: list[str]) -> set[int]:
    return {index for index, field in enumerate(fields) if field}


def _header_index(file: File, sample: list[Record]) -> int:
    width = Counter(len(row) for _, row in sample if len(row) > 1).most_common(1)
    used = set[int]().union(*(_filled(row) for _, row in sample if not width or len(row) == width[0][0]))
    first_line, first = sample[0]

    def names_all(row: list[str]) -> bool:
        return used - {0} <= _filled(row)  # data frames leave their index unnamed

    # With so few columns, a title could fill them all too.
    if len(used) <= 2 and names_all(first) and _stands_apart(sample):
        raise _unclear(file, first_line, "this could be a title or the header.")
    is_ragged = len(_filled(first)) > 1 and len(sample) > 1 and len(first) == len(sample[1][1]) > max(used)
    index = next((index for index, (_, row) in enumerate(sample) if names_all(row)), 0)
    line, header = sample[index]
    value = next(filter(spellings.is_value, header), None)
    if index and (value or not _are_titles(sample, index)):
        if is_ragged:
            raise _unclear(file, first_line, f"column {min(used - {0} - _filled(first)) + 1} has no name.")
        raise _unclear(
            file, first_line, f"this has fewer columns than line {line}: it may be a title, or the separator wrong."
        )
    if value:
        raise _unclear(file, line, f"{shown(value)} looks like data, not like the name of a column.")
    return index


def _stands_apart(sample: list[Record]) -> bool:
    """Whether an empty row follows the first record alone, and the second could be a header."""
    if len(sample) < 3 or any(map(spellings.is_value, sample[1][1])):
        return False
    return sample[1][0] - sample[0][0] > sample[2][0] - sample[1][0]


def _are_titles(sample: list[Record], index: int) -> bool:
    """Whether what stands above this record is surely not the header."""
    line, header = sample[index]
    is_set_apart = line > sample[index - 1][0] + 1
    most = max(len(_filled(row)) for _, row in sample[:index])
    heads_values = any(spellings.is_value(cell) for _, row in sample[index + 1 : index + 4] for cell in row)
    if is_set_apart:
        return most == 1 or (most < len(_filled(header)) and heads_values)
    return heads_values and (most == 1 or 2 * most <= len(_filled(header)) > len(sample[index - 1][1]))


def _unclear(file: File, line: int, cause: str) -> InvalidInput:
    fix = "Set header_line to the line that names the columns, or to 0 if none does."
    return problem(file, line, f"{cause} {fix}", "header_line")
