"""A job's progress on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_WIDTH = 36


@contextmanager
def bar(label: str, *, hidden: bool) -> Iterator[Callable[[float, str | None], None]]:
    """Yield a function that shows a fraction and a stage. Without a terminal, only the label is printed."""
    file, longest = sys.stderr, 0
    is_drawn = not hidden and file.isatty()

    def show(fraction: float, stage: str | None) -> None:
        nonlocal longest
        line = f"{label}  [{'#' * int(fraction * _WIDTH):-<{_WIDTH}}]  {fraction:4.0%}  {stage or ''}"
        longest = max(longest, len(line))
        if is_drawn:
            print(f"\r{line:<{longest}}", end="", file=file, flush=True)

    try:
        if not (hidden or is_drawn):
            print(label, file=file)
        yield show
    finally:
        if is_drawn:
            print(file=file)
