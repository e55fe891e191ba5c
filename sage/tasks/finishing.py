"""From trained weights to a model segment: tune, measure, export and report."""

import json
from collections.abc import Callable
from typing import Any

from sage.core.files import Folder
from sage.core.progress import Reporter
from sage.evaluation.classes import cross_validated
from sage.evaluation.page import render_html
from sage.evaluation.report import build_report
from sage.evaluation.terms import Terms
from sage.nn.compute import choose_device, torch_threads
from sage.store.graph import StoredGraph
from sage.store.segments import Segment, manifest_text, read_manifest
from sage.tasks.base import Task
from sage.tasks.fitting import Fitting
from sage.tasks.registry import task_class
from sage.training.checkpoints import load_network


def _trained(graph: StoredGraph, weights: Segment, view: str) -> Task:
    network, options = load_network(graph, weights, task_class(graph.job).network_for), graph.job.train
    network.place(choose_device("cpu" if options.device == "cpu" else "auto"))  # the GPUs may be on other machines
    return task_class(graph.job)(graph, graph.view(view), network)


def _remembered(notes: Folder, name: str, work: Callable[[], Any]) -> Any:
    """So that a run that dies later need not do this again."""
    if not notes.exists(name):
        notes.write_text(name, manifest_text({"result": work()}))
    return read_manifest(notes, name)["result"]


def finish(fitting: Fitting, model: Segment, reporter: Reporter) -> None:
    graph, job = fitting.graph, fitting.graph.job
    task, tuning, measured = _trained(graph, fitting.first, "train"), dict[str, Any](), None
    notes = model.output / f"checkpoints/{model.name.rpartition('/')[2]}"

    def tune() -> dict[str, Any]:
        with reporter.stage("tune"):
            return task.tune()

    def measure(parts: list[str], exported: Segment | None) -> dict[str, Any] | None:
        """On the first of these parts that is not empty."""
        with reporter.stage("evaluate") as stage:
            for part in parts:
                if figures := task.measure(part, tuning, exported):
                    terms = Terms.of({"task": job.task, "evaluation": figures})
                    stage.count, stage.unit = terms.count(figures["slices"]["all"]), terms.unit
                    return {"part": part, "model": "published" if exported else "before refit", **figures}
        return None

    with torch_threads(1):  # Sage's own threads divide this work
        if task.tunes and not job.train.steps and task.can_validate:
            tuning = _remembered(notes, "tuning.json", tune)
        # The refit has seen the held-out fractions, so only a file can measure it.
        test_is_file = not isinstance(job.holdout.test, float)
        if fitting.refits:
            if not test_is_file:
                measured = _remembered(notes, "measured.json", lambda: measure(["test", "valid"], None))
            graph.forget_derived()
            task = _trained(graph, fitting.final, "all")
        task.export(tuning, model, reporter)
        if test_is_file or not fitting.refits:
            measured = measure(["test"] if fitting.refits else ["test", "valid"], model)
    weights = {"train": fitting.first, **({"refit": fitting.final} if fitting.refits else {})}
    records = {name: dict(segment.manifest["record"]) for name, segment in weights.items()}
    if folds := records["train"].pop("folds", None):
        measured = cross_validated(folds)
    report = build_report(graph, task.metric, records, measured, model.about, reporter.timings())
    with model.writing("report.json") as path:
        path.write_text(json.dumps(report, indent=1, ensure_ascii=False), "utf-8")
    with model.writing("report.html") as path:
        path.write_text(render_html(report), "utf-8")
    model.finish(model.about)
    notes.remove()
    graph.forget_derived()
