"""The part of a text that a search matched."""

import bisect
import re

from lancegate_console.grid import terms_pattern

LENGTH = 480
_BEFORE = 80
_SEARCHED = 100_000  # characters
_SHORT = re.compile(r"\b[a-z]{1,3}\b", re.IGNORECASE)


def passage(text: str, words: str) -> list[tuple[str, bool]]:
    """The excerpt with the most matches, or else the text's start, as segments that each say if they are a match."""
    pattern = terms_pattern(_SHORT.sub("", words)) or terms_pattern(words)
    places = [match.start() for match in pattern.finditer(text, 0, _SEARCHED)] if pattern else []
    densest = max(
        range(len(places)), key=lambda n: bisect.bisect(places, places[n] + LENGTH - _BEFORE) - n, default=None
    )
    start = 0 if densest is None or len(text) <= LENGTH else max(places[densest] - _BEFORE, 0)
    start = text.find(" ", start, start + _BEFORE) + 1 or start if start else 0
    shown = "…" * bool(start) + text[start : start + LENGTH] + "…" * (len(text) > start + LENGTH)
    return [(piece, bool(number % 2)) for number, piece in enumerate(pattern.split(shown) if pattern else [shown])]
