"""What a row of the benchmark is, and how its figures are judged."""

import math
import statistics
from dataclasses import dataclass, field
from typing import Any

from bench.speed.environments import OWN

FASTEST_PEER = "the fastest peer"
# For each contender: "seconds" (one a round), "peak" and "work".
Figures = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Contender:
    """`trial` is module:function in `trials`. A `role` is sage, peer or limit; limits are not checked."""

    name: str
    trial: str
    arguments: dict[str, Any] = field(default_factory=dict)
    role: str = "sage"
    environment: str = OWN
    tuned_malloc: bool = False


@dataclass(frozen=True)
class Goal:
    """The first contender's `measure` is at most `factor` times the `other`'s, plus `allowance` seconds."""

    text: str
    other: str | None = None
    factor: float = 1.0
    allowance: float = 0.0
    measure: str = "seconds"


@dataclass(frozen=True)
class Row:
    """The `target` is met if all the goals of any one of its lists are.

    `agree` gives the relative difference allowed in each figure of work. `most_rounds` spares the slow rows.
    """

    name: str
    title: str
    data: tuple[str, ...]
    contenders: list[Contender]
    target: list[list[Goal]] = field(default_factory=list)
    agree: dict[str, float] = field(default_factory=dict)
    most_rounds: int | None = None
    headline: bool = False

    @property
    def has_peers(self) -> bool:
        return any(it.role == "peer" for it in self.contenders)


def value(figures: dict[str, Any], measure: str = "seconds") -> float:
    return float(statistics.median(figures["seconds"]) if measure == "seconds" else figures[measure])


def duration(seconds: float) -> str:
    scaled, unit = (seconds, "s") if abs(seconds) >= 0.9995 else (seconds * 1000, "ms")
    return f"{scaled:.3g} {unit}"


def disagreements(row: Row, figures: Figures) -> list[str]:
    """Where a contender's work is not the first one's."""
    first, *others = (it.name for it in row.contenders if it.role != "limit")
    found = []
    for name in others if row.agree and first in figures else ():
        if name in figures:
            ours, theirs = figures[first]["work"], figures[name]["work"]
            shared = [key for key in row.agree if key in ours and key in theirs]
            found += [] if shared else [f"{name} reports no work to compare"]
            found += [
                f"{name} has {key} {theirs[key]:,.6g}, not {ours[key]:,.6g}"
                for key in shared
                if not math.isclose(ours[key], theirs[key], rel_tol=row.agree[key])
            ]
    return found


def _reached(row: Row, goal: Goal, figures: Figures) -> tuple[bool, str]:
    peers = [it.name for it in row.contenders if it.role == "peer" and it.name in figures]
    other = goal.other
    if other == FASTEST_PEER:
        other = min(peers, key=lambda name: value(figures[name]), default=other)
    if row.contenders[0].name not in figures or (other and other not in figures):
        return False, "not measured"
    ours, theirs = (
        value(figures[row.contenders[0].name], goal.measure),
        value(figures[other], goal.measure) if other else 0,
    )
    if ours <= 0:  # a difference of two runs, lost in noise
        return False, "not measured"
    if goal.allowance:
        shown = duration(ours - theirs)
    else:
        shown = f"{theirs / ours if goal.factor < 1 and goal.measure == 'seconds' else ours / theirs:.2f}×"
    return ours <= goal.factor * theirs + goal.allowance, shown


def verdict(row: Row, figures: Figures) -> dict[str, Any]:
    """The target with what was reached beside each goal, and whether it is met."""
    reached = [[(goal.text, *_reached(row, goal, figures)) for goal in goals] for goals in row.target]
    met = any(all(ok for _, ok, _ in goals) for goals in reached)
    differences = disagreements(row, figures)
    return {
        "target": "; or ".join(" and ".join(f"{text} (**{shown}**)" for text, _, shown in it) for it in reached),
        "result": "not the same work" if differences else "" if not reached else "met" if met else "missed",
        "differences": differences,
    }
