"""The geometry of small charts, which ``parts/bar_chart.html`` and ``parts/line_chart.html`` draw as SVG."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

LEFT, RIGHT, TOP, BOTTOM = 56, 470, 10, 130


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    title: str
    width: float = 0
    height: float = 0


@dataclass(frozen=True)
class Chart:
    marks: list[Mark]
    levels: list[tuple[float, str]]  # grid lines: height and label
    first_label: str
    last_label: str


def _height(fraction: float) -> float:
    return round(BOTTOM - (BOTTOM - TOP) * fraction, 1)


def bar_chart(bars: Sequence[tuple[str, int]], show: Callable[[int], str]) -> Chart:
    most = max(2, *(value + value % 2 for _, value in bars))
    slot = (RIGHT - LEFT) / len(bars)
    marks = [
        Mark(
            round(LEFT + number * slot, 1),
            _height(value / most),
            f"{label}: {show(value)}",
            round(slot * 0.75, 1),
            round(BOTTOM - _height(value / most), 1),
        )
        for number, (label, value) in enumerate(bars)
    ]
    levels = [(_height(halves / 2), show(most * halves // 2)) for halves in range(3)]
    return Chart(marks, levels, bars[0][0], bars[-1][0])


def fraction_chart(points: Sequence[tuple[float, float, str]], unit: str) -> Chart:
    """Each point is an amount, a fraction from 0 to 1, and its title."""
    most = max(amount for amount, _, _ in points) or 1
    marks = [
        Mark(round(LEFT + (RIGHT - LEFT) * amount / most, 1), _height(fraction), title)
        for amount, fraction, title in points
    ]
    return Chart(
        marks, [(_height(fraction), f"{fraction:.0%}") for fraction in (0, 0.5, 1)], f"0 {unit}", f"{most:.3g} {unit}"
    )
