"""Infers each column's type and spelling from its survey. Where two readings would differ, it asks."""

from collections.abc import Sequence

import pyarrow as pa

from lancegate.core.arrow.columns import is_number
from lancegate.core.errors import InvalidInput
from lancegate.services.transfers.imports.conversion import Column
from lancegate.services.transfers.imports.options import ReadOptions
from lancegate.services.transfers.imports.surveys import MARKS, ORDERS, SMALLEST_VECTOR, Survey

_NOUNS = {"bool": "true or false"} | dict.fromkeys(MARKS, "a number") | dict.fromkeys(ORDERS, "a date")


class Inference:
    """A column with an ambiguous decimal mark or date order follows the unambiguous columns, if they all agree."""

    def __init__(self, surveys: Sequence[Survey], options: ReadOptions, notes: list[str]) -> None:
        self._options, self._notes = options, notes
        self._marks = _proven([survey for survey in surveys if not _is_dotted(survey)], MARKS)
        self._orders = _proven(surveys, ORDERS)

    def column(self, survey: Survey, wanted: pa.Field | None) -> Column:
        """``wanted`` is the table's own column, or the one that the user asked for."""
        field = wanted if wanted is not None else self._field(survey)
        kind = field.type
        if is_number(kind):
            column = Column(field, decimal_mark=self._mark(survey))
        elif pa.types.is_date(kind) or pa.types.is_timestamp(kind):
            column = Column(field, date_order=self._order(survey))
        else:
            return Column(field)
        if survey.not_available:
            self._note(survey, f"is null where it says n/a, NULL or the like ({survey.not_available:,} in all).")
        return column

    def _note(self, survey: Survey, text: str) -> None:
        self._notes.append(f"The column {survey.name!r} {text}")

    def _field(self, survey: Survey) -> pa.Field:
        if survey.field is None:
            return pa.field(survey.name, self._type_of_text(survey))
        kind = survey.field.type
        if not survey.has_schema and pa.types.is_list(kind) and pa.types.is_floating(kind.value_type):
            kind = self._vector(survey) or kind
        return survey.field.with_type(_storable(kind))

    def _vector(self, survey: Survey) -> pa.DataType | None:
        if len(survey.lengths) != 1 or (size := min(survey.lengths)) < SMALLEST_VECTOR:
            return None
        self._note(survey, f"is read as vectors of {size} float32 numbers, so that it can be searched.")
        return pa.list_(pa.float32(), size)

    def _type_of_text(self, survey: Survey) -> pa.DataType:
        if not survey.filled:
            return pa.string()
        if survey.fits_all("vector") and not survey.all_quoted:
            return self._vector(survey) or pa.string()
        readings = ORDERS if survey.all_quoted else ("bool", *MARKS, *ORDERS)
        best = max(readings, key=survey.counts.__getitem__)
        if best in MARKS and survey.counts["code"]:
            has_fractions = survey.counts[best] > survey.counts[f"integer{best}"]
            if survey.fits_all(best) and (has_fractions or 20 * survey.counts["code"] < survey.filled):
                self._note(survey, f"stays text ({survey.first_match['code']} would not stay the same as a number).")
            return pa.string()
        if best in MARKS and _is_dotted(survey) and "," not in (*self._marks, self._options.decimal_mark):
            self._note(survey, f"stays text ({survey.first_misfit['.']} is a number only if decimal_mark is a comma).")
            return pa.string()
        if not survey.fits_all(best):
            self._explain_text(survey, best)
            return pa.string()
        if best in MARKS:
            return self._type_of_numbers(survey)
        if best == "bool":
            return pa.bool_()
        if not survey.counts["time"]:
            return pa.date32()
        has_zone = survey.counts["zone"] or self._options.time_zone
        return pa.timestamp("ns" if survey.counts["nanoseconds"] else "us", "UTC" if has_zone else None)

    def _type_of_numbers(self, survey: Survey) -> pa.DataType:
        mark = self._mark(survey)
        is_integer, digits = survey.fits_all(f"integer{mark}"), survey.digits[mark]
        if is_integer and not survey.overflows:
            return pa.int64()
        if not is_integer and digits.fit_a_float:
            return pa.float64()
        if not is_integer and digits.fit_a_decimal and digits.before_mark + digits.after_mark <= 38:
            self._note(survey, "is a decimal, because a float would lose some of its digits.")
            return pa.decimal128(38, digits.after_mark)
        self._note(survey, "stays text, because a number type would lose some of its digits.")
        return pa.string()

    def _explain_text(self, survey: Survey, best: str) -> None:
        """A stray value among numbers or dates is a mistake. Many of them mean that the column is text."""
        fitting, misfit = survey.counts[best], survey.first_misfit[best]
        strays = survey.filled - fitting
        if strays <= fitting and strays <= max(2, survey.filled // 20):
            raise InvalidInput(
                f"{misfit} is not {_NOUNS[best]} like the other values of {survey.name!r}. Correct it, "
                "list it in null_values, or choose the type string for the column.",
                field="types",
            )
        if survey.fits_all("nearly date"):
            self._note(survey, f"stays text ({misfit} is not a date that can be read without date_order).")
        elif 2 * fitting >= survey.filled:
            self._note(survey, f"stays text ({misfit} is not {_NOUNS[best]}).")
        elif survey.fits_all("nearly number") and not survey.all_quoted:
            self._note(survey, f"stays text ({survey.first_misfit['.']} is not a plain number).")

    def _mark(self, survey: Survey) -> str:
        if survey.separators == {None} and not survey.all_quoted:  # JSON's numbers have only one spelling
            return "."
        if self._options.decimal_mark:
            return self._options.decimal_mark
        if len(survey.separators) > 1 and survey.counts["comma"] and survey.counts["point"]:
            raise InvalidInput(
                f"The files differ in their separator, and may differ in the decimal mark of {survey.name!r}. "
                "Import them apart, or set decimal_mark.",
                field="decimal_mark",
            )
        if mark := _likelier(survey, MARKS):
            return mark
        example = survey.first_match.get("comma") or survey.first_match.get("point")
        if example is None:
            return "."
        # Default to a decimal point, unless the file's separator suggests a locale with decimal commas.
        is_usual = not survey.counts["comma"] and ";" not in survey.separators
        if is_usual and ("," not in self._marks or survey.separators == {","}):
            return "."
        if len(self._marks) == 1:
            return min(self._marks)
        raise InvalidInput(
            f"{example} in {survey.name!r} could have a decimal mark or a thousands mark. "
            "Set decimal_mark to a point or a comma.",
            field="decimal_mark",
        )

    def _order(self, survey: Survey) -> str:
        if order := self._options.date_order or _likelier(survey, ORDERS):
            return order
        if not (survey.counts["either order"] and survey.counts["dmy"]):
            return "dmy"
        if len(self._orders) == 1:
            return min(self._orders)
        raise InvalidInput(
            f"{survey.first_match['either order']} in {survey.name!r} could have the day or the month first. "
            "Set date_order to dmy or mdy.",
            field="date_order",
        )


def _likelier(survey: Survey, pair: tuple[str, str]) -> str | None:
    first, second = (survey.counts[reading] for reading in pair)
    return None if first == second else pair[first < second]


def _is_dotted(survey: Survey) -> bool:
    """Values such as 192.168.100.200 are numbers only where points are known to group thousands."""
    return _likelier(survey, MARKS) == "," and not survey.counts["comma"]


def _proven(surveys: Sequence[Survey], pair: tuple[str, str]) -> set[str]:
    return {reading for survey in surveys if (reading := _likelier(survey, pair)) and survey.fits_all(reading)}


def _storable(kind: pa.DataType) -> pa.DataType:
    """A column that has only held nulls so far could never take a value, so it becomes text."""
    if pa.types.is_null(kind):
        return pa.string()
    if pa.types.is_list(kind):
        return pa.list_(kind.value_field.with_type(_storable(kind.value_type)))
    if pa.types.is_struct(kind):
        return pa.struct([child.with_type(_storable(child.type)) for child in kind])
    return kind
