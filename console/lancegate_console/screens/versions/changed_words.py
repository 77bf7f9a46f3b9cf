"""Finds the words in which two texts differ."""

import re
from difflib import SequenceMatcher

Pieces = list[tuple[str, bool]]  # a text in runs, each with whether it has changed

# Chinese and Japanese put no space between words, so each of their characters counts as one.
_LETTER = r"[^\W\u2e80-\u9fff]"
_WORD = re.compile(rf"{_LETTER}+ ?|\s+|.", re.DOTALL)
_LONGEST_WORD = 40
# Matching takes quadratic time, so more words than this between the first and last change are shown as one change.
_MOST_MATCHED = 2000
_COMPARED_AT_ONCE = 4096


def _shared_start(old: str, new: str) -> int:
    """How many characters they have in common, up to the last whole word."""
    shortest, step = min(len(old), len(new)), _COMPARED_AT_ONCE
    start = next((n for n in range(0, shortest, step) if old[n : n + step] != new[n : n + step]), shortest)
    length = next((n for n in range(start, shortest) if old[n] != new[n]), shortest)
    is_in_word = any(re.match(_LETTER, text[length : length + 1]) for text in (old, new))
    cut = is_in_word and re.search(rf"{_LETTER}+\Z", old[max(length - _LONGEST_WORD, 0) : length])
    return length - len(cut[0]) if cut else length


def compare(before: str, after: str) -> tuple[Pieces, Pieces]:
    start = _shared_start(before, after)
    end = _shared_start(before[start:][::-1], after[start:][::-1])
    head, tail = (before[:start], False), (before[len(before) - end :], False)
    middles = [text[start : len(text) - end] for text in (before, after)]
    old, new = (_WORD.findall(text) if len(text) < 10 * _MOST_MATCHED else [text] for text in middles)
    if max(len(old), len(new)) > _MOST_MATCHED:
        old, new = middles[:1], middles[1:]
    steps = SequenceMatcher(None, old, new).get_opcodes()
    return (
        [head, *(("".join(old[a:b]), kind != "equal") for kind, a, b, _, _ in steps), tail],
        [head, *(("".join(new[a:b]), kind != "equal") for kind, _, _, a, b in steps), tail],
    )


def shortened(pieces: Pieces, context: int, length: int) -> Pieces:
    """The pieces, cut to ``context`` characters on each side of a change and to about ``length`` in all."""
    kept: Pieces = []
    for number, (text, is_changed) in enumerate(pieces):
        left, right = (0 if is_edge else context for is_edge in (number == 0, number == len(pieces) - 1))
        if not is_changed and len(text) > left + right + 1:
            text = f"{text[:left]}…{text[len(text) - right :]}"
        kept += [(text[:length], is_changed)] * bool(text)
        if (length := length - len(text)) < 0:
            return [*kept, ("…", False)]
    return kept
