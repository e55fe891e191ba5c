"""The stages of a text task. It ingests examples in place of edges, and encodes their words before it trains."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sage.core.errors import JobError
from sage.core.executor import Executor
from sage.core.files import Folder, fingerprint
from sage.core.job import Job, Text
from sage.core.jobfile import load_job
from sage.core.progress import Reporter
from sage.query.published import Published
from sage.store import versions
from sage.store.corpus import Corpus, write_corpus
from sage.store.knowledge import write_knowledge
from sage.store.segments import FORMAT, Segment
from sage.tables.text.examples import Reader

if TYPE_CHECKING:
    from sage.tasks.fitting import Fitting

RunJob = Callable[[Job, Reporter], None]
# The keys of `text` that decide what is ingested.
_READ = {
    "features",
    "graphs",
    "label",
    "negative",
    "skip",
    "unparsed",
    "max_length",
    "vocabulary",
    "premise",
    "hypothesis",
}


def _concept_vectors(published: Published) -> np.ndarray:
    """In the order of the graph's nodes, scaled so that a value is about 1."""
    graph, states = published.graph, published.segment.manifest["states"]
    found = {
        name: published.vectors("similar", name)[: len(graph.ranges[name])]
        for name in graph.node_types
        if f"similar/{name}" in states
    }
    if not found:
        raise JobError(f"text.knowledge: {published.output} has no vectors. Name an output of the task complete.")
    vectors = np.zeros((graph.num_nodes, next(iter(found.values())).shape[1]), np.float32)
    for name, values in found.items():
        vectors[graph.ranges[name].start : graph.ranges[name].stop] = values * vectors.shape[1] ** 0.5
    return vectors


def _encoder_identity(options: Text) -> list[str]:
    if not options.encoder:
        return []
    from sage.nn.text.frozen import frozen_encoder

    return [frozen_encoder(options.encoder, options.encoder_layers).identity]


def _encode(fitting: "Fitting", reporter: Reporter) -> None:
    from sage.tasks.text.base import TextTask

    task = fitting.task("train")
    assert isinstance(task, TextTask)
    task.on_encoded = partial(reporter.advance, "encode")
    with reporter.stage("encode") as stage:
        stage.count, stage.unit = len(task.trained.examples), task.terms.unit
        stage.count += sum(len(task.held_out(part).rows) for part in ("valid", "test"))


def _knowledge(location: str, reporter: Reporter, run: RunJob) -> Published:
    if location.endswith((".yaml", ".yml")):
        job = load_job(location)
        if job.text or job.output is None:
            raise JobError(f"text.knowledge: {location} must be a job on edges, with an output. Name such a job.")
        reporter.say(f"Running {location} for the knowledge graph.")
        run(job, reporter)
        reporter.stages.clear()
        location = job.output
    elif versions.live_version(Folder(location)) is None:
        raise JobError(f"text.knowledge: {Folder(location)} has no model. Name a finished output, or its job file.")
    published = Published(location)
    if published.job.text:
        raise JobError(f"text.knowledge: {published.output} holds text. Name an output of the task complete.")
    return published


def ingest_examples(job: Job, output: Folder, reporter: Reporter, run: RunJob) -> Corpus:
    """`run` runs the job of the knowledge graph, if this one names it."""
    reader = Reader(job)
    options, stamp = reader.options, reader.stamp(reader.options.path)
    source = _knowledge(options.knowledge, reporter, run) if options.knowledge else None
    encoder = _encoder_identity(options)
    known = source and [source.graph.segment.content_id, source.version["space"]]
    segment = Segment(
        output, f"graphs/{fingerprint(FORMAT, job.task, stamp, options.model_dump(include=_READ), known, encoder)}"
    )
    with segment.cache.scratch("ingest"):  # another run on this machine waits, and then finds it done
        if segment.complete:
            reporter.say("Skipping ingest: the examples have not changed.")
        else:
            with reporter.stage("ingest") as stage:
                table, about = reader.labelled(options.path), dict[str, Any]()
                reader.check_graphs(table)
                if source:
                    about["knowledge"] = write_knowledge(segment, source.graph, _concept_vectors(source))
                write_corpus(job, segment, table, encoder, {**about, "notes": reader.notes})
                stage.count, stage.unit = len(table), "examples"
    notes = "".join(f" {count:,} of those given {reason}." for reason, count in segment.manifest["notes"].items())
    reporter.say(f"Examples: {segment.manifest['examples']:,}.{notes}")
    return Corpus(segment, job)


def prepare_examples(fitting: "Fitting", executor: Executor) -> None:
    """Before training: find any mistake in the held-out files, and fill the cache of pretrained vectors."""
    corpus, job = fitting.graph, fitting.graph.job
    assert job.text and isinstance(corpus, Corpus)
    for given in (job.holdout.valid, job.holdout.test):
        if not isinstance(given, float):
            Reader(job).labelled(given, corpus.vocabularies["labels"])
    if job.text.encoder:
        executor.lead(partial(_encode, fitting))
