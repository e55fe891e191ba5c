"""Folding a version's deltas into a new graph, and exporting that with the same weights."""

import json
import shutil

from sage.core.memory import using_memory
from sage.core.progress import Reporter
from sage.query.published import Published
from sage.store import versions
from sage.store.segments import Segment
from sage.store.versions import Version

_MOST_CHANGED, _MOST_UPDATES = 0.1, 1000


def is_due(published: Published) -> bool:
    version, graph = published.version, published.graph
    changed = sum(count for counts in version["since_export"].values() for count in counts.values())
    due = changed > _MOST_CHANGED * (graph.num_edges + graph.num_nodes) or len(version["changes"]) >= _MOST_UPDATES
    return due and published.counts("edges")[published.job.predicted] > 0


def _carry_over(old: Segment, model: Segment) -> None:
    """What training settled and an export does not: the report, and a classifier's classes."""
    from sage.evaluation.page import render_html

    report = json.loads(old.fetch("report.json").read_text("utf-8")) | {"indexes": model.about["indexes"]}
    if report["evaluation"]:
        report["evaluation"].pop("examples", None)  # they may name nodes that are gone
    for name, text in (("json", json.dumps(report, indent=1, ensure_ascii=False)), ("html", render_html(report))):
        with model.writing(f"report.{name}") as path:
            path.write_text(text, "utf-8")
    if "classes.arrow" in old.files:
        with model.writing("classes.arrow") as path:
            shutil.copyfile(old.fetch("classes.arrow"), path)


def compacted(published: Published, number: int, reporter: Reporter) -> Version:
    """The same version with no deltas, in segments for version `number`."""
    from sage.nn.compute import torch_threads
    from sage.store.folding import fold
    from sage.store.sharded import ShardedGraph
    from sage.tasks.registry import task_class
    from sage.training.checkpoints import save_weights
    from sage.training.inheriting import Earlier, inherit

    output, hosts, kind, version = published.output, published.graph.hosts, task_class(published.job), published.version
    segments = {
        name: versions.new_segment(output, f"{name.rstrip('s')}s", number) for name in ("graph", "weights", "model")
    }
    with using_memory(published.job.graph.memory, output.scratch), torch_threads(1):
        with reporter.stage("compact"):
            graph = fold(published.live, segments["graph"], hosts, reporter)
            graph = ShardedGraph(graph.segment, graph.job, hosts) if hosts.count > 1 else graph
            weights = Segment(output, version["weights"])
            about = {key: weights.manifest[key] for key in ("id_types", "outputs", "record")}
            network = kind.network_for(graph, about["id_types"], about["outputs"])
            network.make_tables(graph)
            inherit(network, graph, Earlier(published.live, weights))
            save_weights(segments["weights"], graph, network, about)
        model = segments["model"]
        kind(graph, "all", network.eval()).export(published.segment.manifest.get("tuning", {}), model, reporter)
        _carry_over(published.segment, model)
        model.finish(model.about)
        graph.forget_derived()
    names = {name: segment.name for name, segment in segments.items()}
    return version | names | {"first": None, "deltas": [], "changes": [], "since_export": {}}
