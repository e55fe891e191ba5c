"""Sage's side of the comparisons on labelled graphs."""

from importlib import import_module
from typing import Any

import sage
from bench.speed.measure import Sample, Turns, command, each_timed, timed, warmed
from bench.speed.trials import jobs
from bench.speed.workspace import SHAPES, WALK_ORIGINS, WALKS_TO_TIME, Workspace, node_ids


def _ingested(job: jobs.Job) -> jobs.Job:
    """In a process of its own, so that its memory does not count against the trial."""
    marker = jobs.job_file(job).with_suffix(".ingested")
    if not marker.exists():
        command("run", jobs.job_file(job), "--until", "ingest")
        marker.touch()
    return job


def open_graph(work: Workspace, graph: str) -> Any:
    return sage.Graph.open(_ingested(jobs.classify_job(work, graph))["output"])


def sampled_edges(batch: Any) -> dict[str, float]:
    return {"first-hop edges": batch.blocks[-1].num_edges, "edges": sum(it.num_edges for it in batch.blocks)}


def _sampling(sampler: Any, batches: list[Any], work: Any) -> Turns:
    seeds = [sampler.graph.indices(node_ids(nodes)) for nodes in batches]
    return warmed(lambda: each_timed((sampler.sample(it, seed) for seed, it in enumerate(seeds)), work))


def sample(work: Workspace, graph: str, shape: str, relabel: bool) -> Turns:
    sampler = sage.NeighborSampler(open_graph(work, graph), SHAPES[shape].fanouts, relabel=relabel)
    return _sampling(sampler, work.seeds(graph, SHAPES[shape].batches_to_sample), sampled_edges)


def walks(work: Workspace, graph: str, count: int, top: int) -> Turns:
    def kept(batch: Any) -> dict[str, float]:
        return {"neighbours": batch.blocks[0].num_edges, "visits": float(batch.blocks[0].weights.sum())}

    sampler = sage.NeighborSampler(open_graph(work, graph), [top], walks=jobs.walk_options(count), relabel=False)
    return _sampling(sampler, work.seeds(graph, WALKS_TO_TIME // count, WALK_ORIGINS), kept)


def step(work: Workspace, graph: str, shape: str, precision: str = "fp32") -> Turns:
    job, model = jobs.changed(jobs.classify_job(work, graph, shape), train={"precision": precision}), SHAPES[shape]
    jobs.train(_ingested(job), 1)
    while True:
        yield jobs.step(job, model.warm, model.steps)


def export(work: Workspace, graph: str, **train: Any) -> Turns:
    """Leaves its weights behind, for DGL to export with."""
    job = jobs.changed(_ingested(jobs.classify_job(work, graph)), train={"steps": SHAPES["small"].steps, **train})
    jobs.train(job, job["train"]["steps"])
    while True:
        jobs.forget(job, "versions", "models")
        sage.run(job, quiet=True)
        report = jobs.report(job)
        (seconds,) = (stage["seconds"] for stage in report["stages"] if stage["name"] == "export")
        yield Sample(
            seconds, {"accuracy": report["evaluation"]["slices"]["all"]["methods"]["model"]["accuracy"]["mean"]}
        )


def first_batch(work: Workspace, graph: str) -> Turns:
    job, (nodes,) = jobs.classify_job(work, graph) | {"output": str(work.output("first-batch"))}, work.seeds(graph, 1)
    import_module("sage.pipeline")  # imports are not timed, for either side

    def run() -> dict[str, float]:
        sage.run(job, until="ingest", quiet=True)
        opened = sage.Graph.open(job["output"])
        batch = sage.NeighborSampler(opened, SHAPES["small"].fanouts).sample(opened.indices(node_ids(nodes)))
        opened.features()[batch.input_nodes]
        return {"graph edges": opened.num_edges, **sampled_edges(batch)}

    while True:
        jobs.forget(job)
        yield Sample(*timed(run))
