"""Where a plot's marks go, in percent of its box, so that it fits any screen while its text keeps its size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

Ticks = list[tuple[float, str]]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    step: float

    @classmethod
    def around(cls, values: Sequence[float]) -> Axis:
        """Ends on round numbers, a few steps apart."""
        low, high = min(values), max(values)
        rough = max(high - low, abs(high) / 100, 1e-3) / 5
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
        first = math.floor(low / step)
        return cls(first * step, max(math.ceil(high / step), first + 1) * step, step)

    def place(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def ticks(self) -> Ticks:
        values = [self.low + self.step * number for number in range(round((self.high - self.low) / self.step) + 1)]
        decimals = max(0, -math.floor(math.log10(self.step)))
        return [(self.place(value), f"{value:,.{decimals}f}") for value in values]


@dataclass(frozen=True)
class Curves:
    """Places count from the left and from the bottom. `mark` is that of a vertical line."""

    lines: dict[str, list[tuple[float, float]]]
    across: Ticks
    up: Ticks
    mark: float | None


def curves(lines: dict[str, list[tuple[float, float]]], mark: float | None = None) -> Curves | None:
    """Each line is (step, value) pairs. None if there is nothing to draw."""
    lines = {name: points for name, points in lines.items() if points}
    if not lines:
        return None
    steps, values = zip(*(point for points in lines.values() for point in points), strict=True)
    across, up = Axis.around([0, 5, *steps]), Axis.around(values)  # at least five, for whole ticks
    placed = {name: [(across.place(x), up.place(y)) for x, y in points] for name, points in lines.items()}
    return Curves(placed, across.ticks(), up.ticks(), None if mark is None else across.place(mark))


@dataclass(frozen=True)
class Bar:
    """From zero to a value, with a whisker from `low` to `high`."""

    label: str
    text: str
    left: float
    width: float
    low: float
    high: float


def bars(rows: Sequence[tuple[str, str, float, float]]) -> list[Bar]:
    """Each row is a label, its value as text, the value, and half its interval. They share a scale."""
    values = [value for _, _, value, _ in rows]
    high = max([1e-12, *(value + interval for _, _, value, interval in rows)])
    axis = Axis(min([0, *values]), high, high)
    return [
        Bar(
            label,
            text,
            axis.place(min(value, 0)),
            round(abs(axis.place(value) - axis.place(0)), 2),
            max(0, axis.place(value - interval)),
            axis.place(value + interval),
        )
        for label, text, value, interval in rows
    ]
