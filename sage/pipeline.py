"""The stages of a run, in order. Each writes a segment named by a hash of its inputs, and is skipped if that exists."""

import inspect
import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sage.cluster.session import in_cluster
from sage.core.errors import JobError, LostProcess, TrainingError
from sage.core.executor import Executor
from sage.core.files import Folder, checksum, fingerprint, redact, writing_to
from sage.core.hosts import Hosts
from sage.core.job import Job
from sage.core.memory import budget, require_space, using_memory
from sage.core.plugins import load_class
from sage.core.progress import Reporter
from sage.core.threads import thread_count, using_threads
from sage.planning.placement import is_sharded, least_disk_to_train
from sage.planning.sizes import Sizes
from sage.store import versions
from sage.store.erased import Erased
from sage.store.graph import StoredGraph
from sage.store.ingest import BYTES_A_THREAD, graph_segment, ingest
from sage.store.live import LiveGraph
from sage.store.segments import FORMAT, Segment
from sage.store.sharded import ShardedGraph
from sage.tables.sources import Source
from sage.tables.text.examples import Reader
from sage.text_stages import ingest_examples, prepare_examples

if TYPE_CHECKING:  # torch loads only if there is something to train
    from sage.tasks.fitting import Fitting
    from sage.training.inheriting import Earlier

# Settings that say where and how fast a job runs, but not what it learns.
_NOT_LEARNED: dict[str, Any] = {
    **dict.fromkeys(("output", "index", "graph"), True),
    **{tables: {"__all__": {"path"}} for tables in ("nodes", "edges")},
    "train": {"workers", "threads", "checkpoint_every", "device", "warm_start"},
    "split": {"valid", "test", "context"},
}
_TEXT_PATHS = {"path", "syntax", "knowledge"}
_MOST_RESTARTS_IN_A_ROW = 3


def _holdout_stamp(job: Job, part: str) -> Any:
    """A fraction, or the state of a file."""
    given = getattr(job.holdout, part)
    if isinstance(given, float | None):
        return given
    if job.text:
        return Reader(job).stamp(given)
    source, edges = Source(given), job.edges[job.predicted]
    columns = [edges.source.column, edges.target.column, *([str(edges.relation)] if job.task == "complete" else [])]
    next(source.read(columns))  # a mistake shows before training, not after
    return source.stamp()


class Run:
    def __init__(self, job: Job, reporter: Reporter, until: str | None = None) -> None:
        if job.output is None:
            raise JobError("The job has no output. Add `output: runs/NAME`, or give --output.")
        self.reporter, self.output, self.until = reporter, Folder(job.output), until
        if not self.output.remote and Path(job.output).is_file():
            raise JobError(f"output: {job.output} is a file. Name a folder.")
        if until != "ingest":
            from sage.tasks.registry import completed

            job = completed(job)
        self.job, self.executor = job, Executor(reporter)
        self.live, self.erased = versions.live_version(self.output), Erased(self.output).stamp
        self.origin = self.live and versions.read_version(self.output, self.live["origin"])
        self.stamps = {part: _holdout_stamp(job, part) for part in ("valid", "test", "context")}
        tables: list[Any] = [*job.nodes.values(), *job.edges.values()]
        self.tables = fingerprint(sorted({Source(table.path).stamp() for table in tables}))
        self.settings = ""  # a hash of all that the weights depend on, but where they start
        self.described_job = json.loads(redact(self.job.model_dump_json(indent=1)))

    def run(self, force: bool = False) -> None:
        """`force` publishes even a model that loses to its baseline."""
        restarts, reached = 0, None
        with using_threads(self.job.train.threads), using_memory(self.job.graph.memory, self.output.scratch):
            while True:
                try:
                    with self._choose_executor() as self.executor:
                        self._stages(force)
                    break
                except LostProcess as error:
                    restarts, reached = 1 + restarts * (reached == (stored := self._stored())), stored
                    if restarts > _MOST_RESTARTS_IN_A_ROW:
                        raise TrainingError(
                            f"{error}, {restarts} times without progress. Check that the hosts have enough memory "
                            "and can reach each other, and run the job again to resume it."
                        ) from None
                    self.reporter.say(f"{error}. Going on from what is stored.")
        if self.reporter.stages:
            self.reporter.summarise()

    def _stored(self) -> list[list[str]]:
        folders = [
            "graphs",
            "weights",
            "models",
            *(f"checkpoints/{it}" for it in (self.output / "checkpoints").names()),
        ]
        return [(self.output / folder).names() for folder in folders]

    def _choose_executor(self) -> Executor:
        if self.job.train.workers == 1 and self.job.graph.placement != "sharded" and not in_cluster():
            return Executor(self.reporter)
        from sage.cluster.executor import RayExecutor

        return RayExecutor(self.job, self.reporter)

    def _stages(self, force: bool) -> None:
        graph = self.ingest()
        if self.until != "ingest":
            fitting = self._fitting(self._placed(graph))
            # The same job, started twice on this machine, waits and then finds its work done.
            with graph.segment.cache.scratch(f"run-{fitting.first.name.rpartition('/')[2]}"):
                self._train(fitting)
                if self.until != "train":
                    self._publish(fitting, self._finish(fitting), force)

    def _placed(self, graph: StoredGraph) -> StoredGraph:
        if self.job.text or not is_sharded(self.job, Sizes.of_graph(graph), self.executor.machine_memories):
            return graph
        self.reporter.say(f"The graph is sharded among {self.executor.hosts.count} Ray actors.")
        return ShardedGraph(graph.segment, self.job, self.executor.hosts)

    def _ingested(self) -> StoredGraph:
        if self.job.text:
            return ingest_examples(self.job, self.output, self.reporter, run_job)
        segment = graph_segment(self.job, self.output)
        if segment.complete:
            self.reporter.say("Skipping ingest: the tables have not changed.")
        else:
            with self.reporter.stage("ingest") as stage:
                tables: list[Any] = [*self.job.nodes.values(), *self.job.edges.values()]
                in_files = all(isinstance(table.path, str) for table in tables)
                with using_threads(min(thread_count(), max(1, budget() // BYTES_A_THREAD))):
                    ingest(self.job, segment, self.executor.hosts if in_files else Hosts(), self.reporter)
                stage.count, stage.unit = StoredGraph(segment, self.job).num_edges, "edges"
        return StoredGraph(segment, self.job)

    def ingest(self) -> StoredGraph:
        graph = self._ingested()
        versions.note_ingested(self.output, {"graph": graph.segment.name, "job": self.described_job})
        counts = [f"{about['count']:,} {name} nodes" for name, about in graph.node_types.items()]
        counts += [f"{about['count']:,} {name} edges" for name, about in graph.relations.items()]
        self.reporter.say(f"Graph: {', '.join(counts)}.")
        for name, about in graph.relations.items():
            for reason, rows in about["dropped"].items():
                self.reporter.say(f"Left out of {name}: {rows:,} rows that {reason}.")
            if repeats := about.get("repeats"):
                same = "ends and time" if self.job.edges[name].time else "ends"
                self.reporter.say(f"Kept in {name} as parallel edges: {repeats:,} rows with an earlier row's {same}.")
        for name, about in graph.node_types.items():
            if about["listed"] is not None and about["listed"] < about["count"]:
                unlisted = about["count"] - about["listed"]
                self.reporter.say(f"{unlisted:,} {name} ids of the edges are not in its table, and have no features.")
        return graph

    def _fitting(self, graph: StoredGraph) -> "Fitting":
        from sage.tasks.fitting import Fitting
        from sage.training.network import choose_id_types

        id_types, dropped = choose_id_types(graph)
        for name in dropped:
            self.reporter.say(
                f"An id table for {name} would not fit in memory, so it learns from features and neighbours."
            )
        learned = self.job.model_dump(
            mode="json", exclude=_NOT_LEARNED | {"text": _TEXT_PATHS if self.job.text else True}
        )
        code = [checksum(Path(inspect.getfile(load_class(name, {}, "model")))) for name in self.job.own_classes]
        name = self.settings = fingerprint(
            FORMAT, graph.segment.content_id, learned, id_types, graph.fractions, self.stamps["valid"], code
        )
        starts = {}
        if self.job.train.warm_start and self.origin and self.origin.get("settings") == name:
            name = self.origin["weights"].partition("/")[2].removesuffix("-refit")  # there is nothing new to learn
        elif self.job.train.warm_start:
            starts = self._starts(graph)
            name = fingerprint(name, [it.weights.name for it in starts.values()]) if starts else name
        first = Segment(self.output, f"weights/{name}")
        final = Segment(self.output, f"weights/{name}-refit") if any(graph.fractions) else first
        return Fitting(graph, id_types, first, final, starts)

    def _starts(self, graph: StoredGraph) -> "dict[str, Earlier]":
        """The weights that each fit starts from, by its view.

        A fit that is measured needs weights that never saw its held-out edges: an earlier fit on the same split.
        """
        from sage.query.published import open_graph
        from sage.training.inheriting import Earlier

        if not (origin := self.origin):
            self.reporter.say("There is no live model to start from, so training starts afresh.")
            return {}
        earlier, names = open_graph(self.output, origin), {"all": origin["weights"]}
        if not any(graph.fractions):
            names = {"train": origin["weights"]}
        elif origin.get("first") and earlier.split_key == graph.split_key:
            names["train"] = origin["first"]
        else:
            self.reporter.say(
                "The live weights have seen this run's held-out edges, so only the refit starts from them."
            )
        self.reporter.say(f"Starting from the weights of version {origin['version']}.")
        return {view: Earlier(LiveGraph(earlier), Segment(self.output, name)) for view, name in names.items()}

    def _train(self, fitting: "Fitting") -> None:
        if fitting.final.complete:
            self.reporter.say("Skipping training: the graph and the settings have not changed.")
            return
        if not self.output.remote:
            size = least_disk_to_train(self.job, Sizes.of_graph(fitting.graph), fitting.id_types)
            require_space(self.output.path(), size, "Training")
        if self.job.text:
            prepare_examples(fitting, self.executor)
        with self.reporter.stage("train") as stage:
            self.executor.train(fitting)
            records = [it.manifest["record"] for it in {fitting.first, fitting.final}]
            stage.count = sum(it["steps"] for record in records for it in (record, *record.get("folds", [])))
            stage.unit = "steps"

    def _finish(self, fitting: "Fitting") -> Segment:
        from sage.inference.serving import covisit_edges
        from sage.tasks.finishing import finish

        settings = (
            self.job.index,
            self.stamps["test"],
            covisit_edges(self.job),
            *filter(None, [self.stamps["context"]]),
        )
        model = Segment(self.output, f"models/{fingerprint(fitting.final.name, *settings)}")
        if not model.complete:
            self.executor.lead(partial(finish, fitting, model))
        return model

    def _publish(self, fitting: "Fitting", model: Segment, force: bool) -> None:
        from sage.evaluation.report import headline, loses_to_baseline
        from sage.query.updates.runs import publish_run

        report = json.loads(model.fetch("report.json").read_text("utf-8"))
        self.reporter.console.print(*headline(report), sep="\n")
        content = {"graph": fitting.graph.segment.name, "weights": fitting.final.name, "model": model.name}
        if self.live and self.origin and all(self.origin[key] == value for key, value in content.items()):
            self.reporter.say(f"Version {self.live['version']} of {self.output} is up to date.")
            return
        if loss := loses_to_baseline(report):
            if self.live and not force:
                raise TrainingError(
                    f"The new model {loss}, so version {self.live['version']} stays live. "
                    f"See {model.folder}/report.html, or publish it anyway with --force."
                )
            self.reporter.say(f"Warning: this model {loss}.")
        space = fingerprint(fitting.final.content_id, model.manifest.get("blend", {}).get("amounts"))
        content |= {"first": fitting.first.name, "settings": self.settings, "space": space, "job": self.described_job}
        content |= {"tables": self.tables, "rows": fitting.graph.segment.content_id}
        version = publish_run(self.output, self.live, content | {"erased": self.erased}, self.reporter)
        versions.show_report(self.output, version)
        self.reporter.say(f"Published version {version['version']} of {self.output}. Report: {self.output}/report.html")


def run_job(job: Job, reporter: Reporter, until: str | None = None, force: bool = False) -> None:
    if until not in (None, "ingest", "train"):
        raise JobError(f"until: {until!r} is not a stage. Choose from: ingest, train.")
    with writing_to(Folder(job.output or ".")):
        Run(job, reporter, until).run(force)
