"""The report of a run, as JSON, and what the terminal shows of it."""

from typing import Any

from rich.table import Table

from sage.store.graph import StoredGraph

REPORT_FORMAT = 1
METRIC_NAMES = {
    "recall": "Recall",
    "ndcg": "NDCG",
    "hit_rate": "Hit rate",
    "mrr": "MRR",
    "accuracy": "Accuracy",
    "macro_f1": "Macro F1",
}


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
        },
        "validation_metric": metric,
        "training": training,
        "tuning": model.get("tuning", {}),
        "evaluation": measured,
        "indexes": model["indexes"],
        "stages": stages,
    }


def what_was_measured(report: dict[str, Any]) -> str:
    measured = report["evaluation"]
    if measured is None:
        return "Nothing was held out, so nothing was measured."
    everyone = measured["slices"]["all"]
    who = (
        f"{everyone['nodes']:,} nodes"
        if "nodes" in everyone
        else f"{'a sample of ' * measured['sampled']}{everyone['users']:,} users"
    )
    which = "The published model" if measured["model"] == "published" else "The model before its refit on all the data"
    split = "test split" if measured["part"] == "test" else "validation split, which also tuned it"
    return f"{which}, on the {split} ({who}):"


def headline(report: dict[str, Any]) -> list[Any]:
    """Things for Rich to print."""
    measured = report["evaluation"]
    if measured is None:
        return [what_was_measured(report)]
    methods = measured["slices"]["all"]["methods"]
    keys, suffix = list(methods["model"])[:2], f"@{measured['k']}" if "k" in measured else ""
    table = Table("", *(METRIC_NAMES[key] + suffix for key in keys), box=None)
    for name, figures in methods.items():
        cells = [
            f"{it['mean']:.4f}" + (f" ± {it['interval']:.4f}" if "interval" in it else "")
            for it in map(figures.get, keys)
        ]
        table.add_row(report["model"] if name == "model" else name, *cells)
    return [what_was_measured(report), table]


def loses_to_baseline(report: dict[str, Any]) -> str | None:
    """How the model loses to popularity, or to guessing the commonest class; None if it does not."""
    methods = report["evaluation"]["slices"]["all"]["methods"] if report["evaluation"] else {}
    for baseline, key in (("popularity", "recall"), ("commonest class", "accuracy")):
        if baseline in methods and (own := methods["model"][key]["mean"]) < (other := methods[baseline][key]["mean"]):
            return f"loses to {baseline} ({key} {own:.4f} against {other:.4f})"
    return None


def render_html(report: dict[str, Any]) -> str:
    import html

    return f"<p>{html.escape(what_was_measured(report))}</p>"
