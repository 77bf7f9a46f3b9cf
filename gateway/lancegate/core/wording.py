"""Rewords what Lance, DataFusion and Arrow say of a mistake, so that it tells what is wrong and what to type."""

import re
from collections.abc import Callable

# Keyed by the start of a type's name in Rust or Python: what the type holds, and how to write such a value.
_TYPES = {
    r"u?int": ("a whole number", "Write digits alone, such as 42."),
    r"float|double|halffloat|decimal": ("a number", "Write digits alone, such as 1.5."),
    r"(?:large_?)?(?:utf8|string)": ("text", "Put text in single quotes, such as 'north'."),
    r"bool": ("true or false", "Write true or false, with no quotes."),
    r"date": ("a date", "Write the year first, such as '2024-06-30'."),
    r"timestamp": ("a date and time", "Write the year first, such as '2024-06-30 14:05:00'."),
    r"time": ("a time of day", "Write it as '14:05:00'."),
    r"(?:large_?|fixed_?size_?)?binary": ("bytes", "Write them in hexadecimal, such as X'0a1b'."),
    r"(?:large|fixedsize)?list": ("a list", "To look for one item, use array_has(column, item)."),
    r"struct": ("a struct", "Name one of its fields, as in column.field."),
}
_TYPE = r"(\w+)(?:\(.{0,500}?\))?"
_CAST = "Convert one of them, as in CAST(column AS text) or CAST(column AS double)."
_RUST_VALUE = re.compile(r"[:\s]*\b(?:[A-Z]\w{0,50}\()?[A-Z]\w{0,50} \{\s+\w+: .*", re.DOTALL)
_PREAMBLE = re.compile(
    r"Error applying filter expression to batch: |Error parsing function: |Cast error: "
    r"|(?:Not supported: )?This feature is not implemented: "
)
_OPTIMIZING = re.compile(r"\AError optimizing sql filter: .*\) \((?=[A-Z]|regex )(.*)\)\.?\Z", re.DOTALL)
_QUOTED_LENGTH = 100


def _about(type_name: str) -> tuple[str, str]:
    return next((each for start, each in _TYPES.items() if re.match(start, type_name, re.IGNORECASE)), (type_name, ""))


def _noun(type_name: str) -> str:
    return _about(type_name)[0]


def _misfit(value: str, type_name: str) -> str:
    noun, advice = _about(type_name)
    return f"{value} is not {noun}. {advice}"


def _literal(found: re.Match[str]) -> str:
    value = f"'{found[2][1:-1]}'" if found[2].startswith('"') else found[2]
    place = f"In {found[1]}, the value" if found[1] and "_cast(" not in found[1] else "The value"
    return f"{place} {_misfit(value[:_QUOTED_LENGTH], found[3])}"


def _unknown_column(found: re.Match[str]) -> str:
    names = dict.fromkeys(each.strip().split(".", 1)[-1] for each in (found[3] or "").rstrip(".").split(", "))
    guess = f" Did you mean {found[2].split('.', 1)[-1]}?" if found[2] else ""
    others = f" The columns are {', '.join(names)}." if found[3] else ""
    return f"There is no column {found[1].strip(chr(34))!r}.{guess}{others}"


# Each replaces the text from its match to the end. The first that matches is used.
_SENTENCES: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"(?:\AError resolving filter expression (?:\((.{1,100})\)|.*): )?"
    r"Received literal \w+\((.{0,2000}?)\) and could not convert to literal of type '(\w+)": _literal,
    r"Cannot cast string ('.{0,2000}') to value of (\w+)": lambda found: (
        f"Cannot cast {found[1]}: {_misfit('it', found[2])}"
    ),
    r"Failed to parse string: ('.{0,200}') as a scalar of type (\w+)": lambda found: _misfit(found[1], found[2]),
    r"Could not convert (.{0,200}) with type \w+: tried to convert to (boolean)": lambda found: _misfit(
        *found.groups()
    ),
    r"\ANo field named (.+?)\.(?: Did you mean '(.+?)'\?)?(?: Valid fields are (.*))?\Z": _unknown_column,
    r'\ADuplicate field name "(.{1,1000}?)" (?:in|under)': r"There is already a column '\1'. Choose another name.",
    r'\AProjections require unique expression names but the expression "(.{1,200}?)" at': (
        r"Two columns of the result have the same name, one of them \1. Give it another with AS."
    ),
    r'\A.{0,200}column "(.{1,200}?)" must appear in the GROUP BY': (
        r"The column \1 has many values in each group. "
        "Add it to GROUP BY, put it in an aggregate such as max(), or leave it out."
    ),
    r"\AAmbiguous reference to unqualified field (.{1,200}?)\.?\Z": (
        r"Several tables have a column \1. Put its table first, as in t.\1."
    ),
    r"\AInvalid qualifier (.{1,200}?)\.?\Z": r"FROM names no table \1.",
    r"\AField (.{1,200}) not found in struct": r"The struct has no field '\1'.",
    r"\AInvalid function ('\w+')\.\s+Did you mean ('\w+')": r"There is no function \1. Did you mean \2?",
    r"\A.{0,100}?Function ('\w+') requires .{0,100}?but received (\w+)": lambda found: (
        f"The function {found[1]} cannot take {_noun(found[2])} there. Convert it, as in CAST(column AS double) "
        "or CAST(column AS text)."
    ),
    rf"\ACannot coerce arithmetic expression {_TYPE} (\S+) (\w+)": lambda found: (
        f"{found[2]} cannot be used between {_noun(found[1])} and {_noun(found[3])}. {_CAST} To join texts, use ||."
    ),
    r"\ACannot infer common argument type for logical boolean operation": (
        "AND and OR join conditions. Compare each side with something, as in year > 2000 AND price < 5."
    ),
    rf"\ACannot infer common argument type for comparison operation {_TYPE} [^\w\s]*[A-Z ]* (\w+)": lambda found: (
        f"{_noun(found[1]).capitalize()} cannot be compared with {_noun(found[2])}. {_about(found[1])[1]}"
    ),
    r"\AThere isn't a common type to coerce .{0,500} in I?LIKE": (
        "LIKE works on text. Convert the column, as in CAST(column AS text) LIKE '1%'."
    ),
    r"\A(?:The filter .* does not return a boolean|Cannot create filter with non-boolean predicate)": (
        "The filter is not a condition, as it gives no boolean. Compare it with something, as in year > 2000."
    ),
    r"\APhysical plan does not support logical expression (?:Aggregate|Window)Function": (
        "An aggregate such as count() cannot be used on single rows. Use a SQL query with GROUP BY and HAVING."
    ),
    r"\A(?:Substring without for/from|SUBSTRING requires a FROM)": "Say where to start, as in substr(column, 1, 3).",
    r'\A(?:Unsupported CAST|Cannot cast column (".{1,200}")) from ([\w(), ]{1,200}) to ([\w(), ]{1,200})\.?\Z': (
        lambda found: (
            f"Cannot cast {f'the column {found[1]} ' if found[1] else ''}"
            + f"from {found[2]} to {found[3]}.".lower().replace("utf8", "string")
        )
    ),
    r"\ADivide by zero": "Division by zero. To get null instead, divide by nullif(column, 0).",
}
_COMPILED = {re.compile(pattern, re.DOTALL): said for pattern, said in _SENTENCES.items()}


def reworded(message: str) -> str:
    """A clearer form of the message. An unknown message is kept, but cut off before any dump of Rust values."""
    text = _PREAMBLE.sub("", _OPTIMIZING.sub(r"\1", message))
    for pattern, said in _COMPILED.items():
        if found := pattern.search(text):
            return (text[: found.start()] + (said(found) if callable(said) else found.expand(said))).strip()
    return _RUST_VALUE.sub(".", text).replace("?.", "?")


def so_many_rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
