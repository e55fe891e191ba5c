"""What a report's figures amount to, in plain words."""

from dataclasses import dataclass
from typing import Any

from sage.evaluation.terms import Terms, judged_metric

OWN_METHODS = ("model", "vectors alone")
_ENOUGH_TO_JUDGE = 20  # with fewer examples the normal approximation gives intervals that are too narrow


@dataclass(frozen=True)
class Verdict:
    """`tone` is good, unclear or bad."""

    tone: str
    claim: str
    evidence: str


def figure(value: dict[str, float]) -> str:
    return f"{value['mean']:.4f}" + (f" ± {value['interval']:.4f}" if "interval" in value else "")


def population(report: dict[str, Any], part: dict[str, Any]) -> tuple[int, str]:
    """How many were measured in a slice, and what they are."""
    terms = Terms.of(report)
    return terms.count(part), terms.unit


def what_was_measured(report: dict[str, Any]) -> str:
    measured = report["evaluation"]
    if measured is None:
        return "Nothing was held out, so nothing was measured."
    count, unit = population(report, measured["slices"]["all"])
    who = f"{'a sample of ' if measured.get('sampled') else ''}{count:,} {unit}"
    which = "The published model" if measured["model"] == "published" else "The model before its refit on all the data"
    split = "test split" if measured["part"] == "test" else "validation split, which also tuned it"
    if folds := measured.get("folds"):
        return f"{len(folds)}-fold cross-validation, with each of {who} labelled by a model that never saw it:"
    return f"{which}, on the {split} ({who}):"


def _listed(names: list[str]) -> str:
    names = ["guessing the commonest class" if name == "commonest class" else name for name in names]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _clearly_above(first: dict[str, float], second: dict[str, float]) -> bool:
    return first["mean"] - first.get("interval", 0) > second["mean"] + second.get("interval", 0)


def verdict(report: dict[str, Any]) -> Verdict:
    """Judged on the first metric. A difference counts only if the two intervals do not overlap."""
    measured = report["evaluation"]
    if measured is None:
        advice = "To compare the model with baselines, set split.test to a fraction or a file."
        return Verdict("unclear", what_was_measured(report), advice)
    everyone = measured["slices"]["all"]
    key = judged_metric(measured)
    own = everyone["methods"]["model"][key]
    others = {name: it[key] for name, it in everyone["methods"].items() if name not in OWN_METHODS}
    evidence = f"{what_was_measured(report)} {Terms.of(report).name(key, measured)} is {figure(own)}"
    if not others:
        return Verdict("unclear", "There is no baseline to judge the model by.", f"{evidence}.")
    best = max(others, key=lambda name: others[name]["mean"])
    evidence += f", against {figure(others[best])} for the best baseline, {best}."
    count, unit = population(report, everyone)
    if count < _ENOUGH_TO_JUDGE:
        return Verdict("unclear", f"Too few {unit} were held out to judge the model.", evidence)
    if ahead := [name for name, it in others.items() if _clearly_above(it, own)]:
        return Verdict("bad", f"The model loses to {_listed(ahead)}, beyond the intervals.", evidence)
    chance = measured.get("chance_recall")
    if chance is not None and not _clearly_above(own, {"mean": chance, "interval": 0}):
        return Verdict("bad", "The model cannot be told from chance.", f"{evidence} Chance is {chance:.4f}.")
    beaten = [name for name, it in others.items() if _clearly_above(own, it)]
    if level := [name for name in others if name not in beaten]:
        standing = "is ahead of" if own["mean"] > others[best]["mean"] else "is level with"
        wins = f"beats {_listed(beaten)}. It " if beaten else ""
        claim = f"The model {wins}{standing} {_listed(level)}, within the intervals: the difference may be noise."
        return Verdict("unclear", claim, evidence)
    return Verdict("good", f"The model beats {_listed(beaten)}, beyond the intervals.", evidence)
