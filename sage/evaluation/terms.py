"""The words in which a report states a task's figures."""

from dataclasses import asdict, dataclass, field
from typing import Any

# For each metric: its name, and what it means. `{unit}` stands for what was counted.
_METRICS = {
    "recall": ("Recall", "share of the held-out edges found"),
    "ndcg": ("NDCG", "the same, with more credit near the top"),
    "hit_rate": ("Hit rate", "share of {unit} with any hit"),
    "mrr": ("MRR", "mean of 1 / rank of the first hit"),
    "accuracy": ("Accuracy", "share of {unit} labelled rightly"),
    "macro_f1": ("Macro F1", "every class counts the same"),
    "micro_f1": ("Micro F1", "every label of every node counts the same"),
}


@dataclass(frozen=True)
class Terms:
    """`unit` is what a slice counts, in the plural. The first metric of `model` is the one that is judged.

    A model that loses to the method `baseline` does not replace a live one. `method` and `slices` are sentences for
    the page. `metrics` gives a name and a meaning to the keys that Sage does not know, or means otherwise.
    """

    unit: str
    baseline: str
    method: str = ""
    slices: str = ""
    metrics: dict[str, tuple[str, str]] = field(default_factory=dict)

    @classmethod
    def of(cls, report: dict[str, Any]) -> Terms:
        measured = report["evaluation"] or {}
        if "terms" in measured:
            return cls(**measured["terms"])
        if report["task"] == "classify-nodes":
            return cls("nodes", "commonest class")
        return cls("users" if report["task"] == "recommend" else "nodes", "popularity")

    def figures(self, slices: dict[str, tuple[int, dict[str, Any]]]) -> dict[str, Any]:
        """What `Task.measure` returns. Each slice, `all` first, is a count and {method: {metric: summary}}."""
        described = {name: {self.unit: count, "methods": methods} for name, (count, methods) in slices.items()}
        return {"terms": asdict(self), "slices": described}

    def count(self, part: dict[str, Any]) -> int:
        return int(part.get(self.unit, part.get("users", 0)))

    def _described(self, key: str) -> tuple[str, str]:
        return self.metrics.get(key) or _METRICS.get(key) or (key.replace("_", " ").capitalize(), "")

    def name(self, key: str, measured: dict[str, Any]) -> str:
        return self._described(key)[0] + (f"@{measured['k']}" if "k" in measured else "")

    def meaning(self, key: str) -> str:
        return self._described(key)[1].replace("{unit}", self.unit)


def judged_metric(measured: dict[str, Any]) -> str:
    return str(next(iter(measured["slices"]["all"]["methods"]["model"])))
