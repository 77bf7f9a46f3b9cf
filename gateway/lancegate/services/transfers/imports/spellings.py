"""How people write numbers and dates. Each pattern suits both Python's ``re`` and Arrow's RE2."""

import functools
import re
from decimal import Decimal

BOOLEAN = r"(?i:true|false)"
NOT_AVAILABLE = ("n/a", "na", "#n/a", "null", "none", r"\n")  # in lower case; they stay as they are in text
# Digits that are a label: as a number they would lose a zero, a plus sign or their last digits.
CODE = r"[-+]?0[0-9]+|\+[0-9]{7,}"
LONG_INTEGER = r"[-+]?[0-9]{16,}"
MANY_DIGITS = r"[^0-9]*(?:[0-9][^0-9eE]*){16}.*"  # 16 or more digits; a float keeps any shorter number
VECTOR = r"\[[-+0-9.eE\s]+(?:,[-+0-9.eE\s]+){7,}\]"

GROUPING = " '\u2019\u00a0\u202f"
MINUS = "\u2212"
OTHER_MARK = {".": ",", ",": "."}
_SIGN = f"[-+{MINUS}]?"
_UNIT = "(?:[$€£¥₹%°]|[A-Za-zµ°/]{1,4})"
# What a person would call a number or a date, though no rule here reads it.
NEARLY_NUMBER = rf"[-+(]?(?:[$€£¥₹]|[A-Z]{{3}} )? ?-?[0-9][0-9.,{GROUPING}]*(?:[ {GROUPING}]?{_UNIT})?[-)]?"
NEARLY_DATE = r"[0-9]{1,4}[-/. ]+(?:[0-9]{1,2}|[^0-9\s]{3,10})[-/., ]+[0-9]{2,4}(?:[ T].*)?"

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NAME = "(?P<month>(?i:" + "|".join([*MONTHS, "sept", *(name[:3] for name in MONTHS)]) + r"))\.?"
_DAY = "(?P<day>0?[1-9]|[12][0-9]|3[01])"
_MONTH = "(?P<month>0?[1-9]|1[0-2])"
_ORDINAL = r"(?:st|nd|rd|th|\.)?"
_ZONE = "Z|UTC|GMT|[-+][0-9]{2}(?::?[0-9]{2})?"
_TIME = (
    r"(?:(?:T|,? +)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]{1,9}))?)?"
    rf"[ {GROUPING[-2:]}]?(?P<half>(?i:am|pm))? ?(?P<zone>{_ZONE})?)?"
)
HAS_TIME = ".*:.*"
HAS_ZONE = f".*:.*(?:{_ZONE})"
HAS_NANOSECONDS = ".*:[0-9]{2}[.,][0-9]{7}.*"
DAY_OR_MONTH_FIRST = "[0-9]{1,2}[-/][0-9]{1,2}[-/].*"


def integer(mark: str) -> str:
    return rf"{_SIGN}(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{OTHER_MARK[mark]}{GROUPING}][0-9]{{3}})+)"


def number(mark: str) -> str:
    digits = rf"(?:{integer(mark)}(?:[{mark}][0-9]*)?|{_SIGN}[{mark}][0-9]+)"
    return rf"{digits}(?:[eE][-+]?[0-9]+)?|{_SIGN}(?i:nan|inf|infinity)"


def fits_a_float(plain: str) -> bool:
    """Whether the nearest float, written with as many digits, is this very number."""
    if repr(nearest := float(plain)) == plain:
        return True
    try:
        exact = Decimal(plain)
    except ArithmeticError:  # the exponent is too large for Decimal
        return False
    digits = len("".join(map(str, exact.as_tuple().digits)).rstrip("0"))
    return Decimal(f"{nearest:.{max(digits - 1, 0)}e}") == exact


@functools.cache
def _date_forms(order: str, is_stated: bool) -> list[re.Pattern[str]]:
    """Two-digit years, and months before days with dots, are read only once the user has stated the order."""
    year = "(?P<year>[0-9]{4}|[0-9]{2})" if is_stated else "(?P<year>[0-9]{4})"
    if order == "dmy":
        numeric = f"{_DAY}(?:[-/]|[.] ?){_MONTH}(?:[-/]|[.] ?){year}"
    else:
        between = "[-/.]" if is_stated else "[-/]"
        numeric = f"{_MONTH}{between}{_DAY}{between}{year}"
    forms = [
        f"(?P<year>[0-9]{{4}})[-/.]{_MONTH}[-/.]{_DAY}",
        numeric,
        f"{_DAY}{_ORDINAL}[-/ ]{_MONTH_NAME},?[-/ ]{year}",
        f"{_MONTH_NAME}[-/ ]{_DAY}{_ORDINAL},?[-/ ]{year}",
    ]
    return [re.compile(form + _TIME) for form in forms]


def date(order: str, is_stated: bool = False) -> str:
    return "|".join(re.sub(r"\?P<\w+>", "?:", form.pattern) for form in _date_forms(order, is_stated))


def iso_time(text: str, order: str, is_stated: bool) -> str:
    """The same moment in ISO 8601. Arrow then checks that the calendar has it."""
    match = next(filter(None, (form.fullmatch(text) for form in _date_forms(order, is_stated))), None)
    if match is None:
        raise ValueError(text)
    year, month, hour = int(match["year"]), match["month"].lower(), int(match["hour"] or 0)
    if len(match["year"]) == 2:
        year += 2000 if year < 69 else 1900  # as POSIX has it
    if not month.isdigit():
        month = str(1 + [name[:3] for name in MONTHS].index(month[:3]))
    if match["half"]:
        if hour > 12:
            raise ValueError(text)
        hour = hour % 12 + (12 if match["half"].lower() == "pm" else 0)
    fraction = f".{match['fraction'] or ''}".rstrip("0").rstrip(".")
    zone = "Z" if match["zone"] in ("UTC", "GMT") else match["zone"] or ""
    clock = f"{hour:02}:{match['minute'] or '00'}:{match['second'] or '00'}{fraction}{zone}"
    return f"{year:04}-{int(month):02}-{int(match['day']):02}T{clock}"


_VALUE = re.compile("|".join([BOOLEAN, number("."), number(","), date("dmy"), date("mdy")]))


def is_value(cell: str) -> bool:
    """Whether this reads as data rather than as the name of a column."""
    return bool(_VALUE.fullmatch(cell)) and cell.lower() not in ("nan", "inf", "infinity")
