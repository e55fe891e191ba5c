"""The report of a run, as JSON, and what the terminal shows of it."""

from typing import Any

from rich.table import Table

from sage.evaluation.page import render_html
from sage.evaluation.terms import Terms, judged_metric
from sage.evaluation.verdict import figure, what_was_measured
from sage.store.graph import StoredGraph, has_features

__all__ = ["build_report", "headline", "loses_to_baseline", "render_html"]

REPORT_FORMAT = 1


def _signals(graph: StoredGraph) -> list[str]:
    """What the job's data offers. A tuned weight on anything else has no effect."""
    job, several = graph.job, len(graph.relations) > 1
    if job.task not in ("recommend", "embed"):
        return []
    offered = {
        "time": job.edges[job.predicted].time,
        "weight": job.edges[job.predicted].weight,
        "features": has_features(graph.node_types[job.candidate_type]),
        "other relations": several,
        "item neighbours": several or job.query_type == job.candidate_type,
        "repeats": not job.exclude_seen,
    }
    return [name for name, present in offered.items() if present]


def build_report(
    graph: StoredGraph,
    metric: str,
    training: dict[str, Any],
    measured: dict[str, Any] | None,
    model: dict[str, Any],
    stages: list[dict[str, Any]],
) -> dict[str, Any]:
    job = graph.job
    return {
        "format": REPORT_FORMAT,
        "task": job.task,
        "model": job.model.name,
        "seed": job.seed,
        "nodes": {name: about["count"] for name, about in graph.node_types.items()},
        "edges": {name: about["count"] for name, about in graph.relations.items()},
        "split": {
            key: value if isinstance(value, float) or key == "by" else "file"
            for key, value in vars(job.holdout).items()
            if key != "folds"
        },
        "signals": _signals(graph),
        "validation_metric": metric,
        "training": training,
        "tuning": model.get("tuning", {}),
        "evaluation": measured,
        "indexes": model.get("indexes", {}),
        "stages": stages,
    }


def headline(report: dict[str, Any]) -> list[Any]:
    """Things for Rich to print."""
    measured = report["evaluation"]
    if measured is None:
        return [what_was_measured(report)]
    methods = measured["slices"]["all"]["methods"]
    keys = list(methods["model"])[:2]
    table = Table("", *(Terms.of(report).name(key, measured) for key in keys), box=None)
    for name, figures in methods.items():
        table.add_row(report["model"] if name == "model" else name, *(figure(figures[key]) for key in keys))
    return [what_was_measured(report), table]


def loses_to_baseline(report: dict[str, Any]) -> str | None:
    """How the model loses to its task's plainest baseline, such as popularity; None if it does not."""
    if not (measured := report["evaluation"]):
        return None
    methods, baseline, key = measured["slices"]["all"]["methods"], Terms.of(report).baseline, judged_metric(measured)
    if baseline in methods and (own := methods["model"][key]["mean"]) < (other := methods[baseline][key]["mean"]):
        return f"loses to {baseline} ({key} {own:.4f} against {other:.4f})"
    return None
