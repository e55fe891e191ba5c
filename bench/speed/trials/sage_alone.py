"""Every other stage and way in, timed for Sage alone."""

import tempfile
from collections.abc import Callable
from importlib import import_module
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import sage
from bench.speed.measure import PartTurns, Sample, Turns, command, each_timed, timed, warmed
from bench.speed.trials import jobs
from bench.speed.trials.sage_graphs import sampled_edges
from bench.speed.workspace import BATCH, SHAPES, WIDE_FEATURES, K, Workspace

_BULK = 1000
_FRONT_STEPS = 100


def ingest(work: Workspace, data: str) -> PartTurns:
    def once(data: str, file: str) -> Sample:
        jobs.forget(job := jobs.recommend_job(work, data, "formats", file))
        seconds, _ = timed(sage.run, job, until="ingest", quiet=True)
        return Sample(seconds, {"edges": sage.Graph.open(job["output"]).num_edges})

    once("shop-1m", "string.csv")
    while True:
        kinds = product(("Parquet", "CSV"), ("integer", "string"))
        yield {f"{form}, {ids} ids": once(data, f"{ids}.{form.lower()}") for form, ids in kinds}


def samplers(work: Workspace, data: str) -> PartTurns:
    job = jobs.recommend_job(work, data, "timed", time="time", weight="weight")
    command("run", jobs.job_file(job), "--until", "ingest")
    graph, random = sage.Graph.open(job["output"]), np.random.default_rng(0)
    users, items = (random.integers(it.start, it.stop, (10, BATCH)) for it in map(graph.ranges.get, ("user", "item")))

    def kind(asked: dict[str, Any], **options: Any) -> Callable[[], Sample]:
        sampler = sage.NeighborSampler(graph, SHAPES["small"].fanouts, relabel=False, **options)
        return lambda: each_timed((sampler.sample(seeds, **asked) for seeds in users), sampled_edges)

    kinds = {
        "uniform": kind({}, weighted=False),
        "uniform, hiding 1,024 pairs": kind({"exclude": (users[0], items[0])}, weighted=False),
        "weighted": kind({}),
        "temporal": kind({"before": random.random(BATCH)}, weighted=False),
        "50 walks": kind({}, walks=jobs.walk_options(50), weighted=False),
    }
    return warmed(lambda: {name: turn() for name, turn in kinds.items()})


def _steps(variants: dict[str, jobs.Job], seconds: float) -> PartTurns:
    """As many steps of each as take about so many seconds, of which the later half are timed."""
    counts = {}
    for name, job in variants.items():
        first = jobs.train(job, 1)["seconds"]
        counts[name] = 4 + min(20, int(seconds / first))
    while True:
        yield {name: Sample(jobs.train(job, counts[name])["late_step_seconds"]) for name, job in variants.items()}


def aggregators(work: Workspace, wide: bool) -> PartTurns:
    features, batch = "wide" if wide else "features", {"batch_size": 256}
    job = jobs.changed(jobs.classify_job(work, "gowalla", features=features), model={"fanouts": [10, 5]}, train=batch)
    variants = {
        f"graphsage, {it}": jobs.changed(job, model={"aggregator": it}) for it in ("mean", "gcn", "pool", "lstm")
    }
    variants["pinsage"] = jobs.changed(jobs.classify_job(work, "gowalla", "pinsage", features), train=batch)
    return _steps(variants, 1.0)


def recommenders(work: Workspace) -> PartTurns:
    items = {"item": {"path": str(work.data("gowalla") / "items.parquet"), "features": {"wide": "vector"}}}
    plain, wide = (jobs.recommend_job(work, "gowalla", purpose) for purpose in ("steps", "wide-steps"))
    variants = {}
    for name in ("sage", "graphsage", "pinsage"):
        variants[name] = jobs.changed(plain, model={"name": name})
        variants[f"{name}, {WIDE_FEATURES}-wide features"] = jobs.changed(wide, model={"name": name}, nodes=items)
    for negatives in ("uniform", "in-batch"):
        variants[f"sage, {negatives} negatives"] = jobs.changed(plain, samplers={"negatives": negatives})
    return _steps(variants, 1.0)


def default_step(work: Workspace, data: str) -> Turns:
    jobs.train(job := jobs.recommend_job(work, data, "steps"), 1)
    while True:
        yield Sample(jobs.step(job, 10, 60).seconds)


def stages(work: Workspace, data: str) -> PartTurns:
    """One epoch, so that training grows with the edges and tuning runs."""
    job = jobs.changed(jobs.recommend_job(work, data, "stages"), train={"epochs": 1})
    while True:
        jobs.forget(job)
        command("run", jobs.job_file(job))
        yield {it["name"]: Sample(it["seconds"], peak=it["peak_bytes"]) for it in jobs.report(job)["stages"]}


def queries(work: Workspace, data: str) -> PartTurns:
    model, edges = jobs.served_model(work, data), pq.read_table(work.data(data) / "train.parquet")
    random = np.random.default_rng(0)
    users, items = (random.choice(np.unique(edges[name]), _BULK).tolist() for name in ("user", "item"))
    new = pa.table({"user": np.repeat(-1 - np.arange(_BULK), 20), "item": random.choice(items, 20 * _BULK)})
    del edges
    single = {
        "`similar`, one item": lambda at: model.similar([items[at]], K),
        "`recommend`, one user": lambda at: model.recommend([users[at]], K),
        "`recommend`, one user, not re-ranked": lambda at: model.recommend([users[at]], K, rerank=False),
        "`recommend`, one new history": lambda at: model.recommend(histories=[items[at : at + 20]], k=K),
    }
    bulk = {
        f"`similar`, {_BULK:,} items": lambda _: model.similar(items, K),
        f"`recommend`, {_BULK:,} users": lambda _: model.recommend(users, K),
        f"`recommend`, {_BULK:,} users, not re-ranked": lambda _: model.recommend(users, K, rerank=False),
        f"`embed`, {_BULK:,} new users with 20 edges each": lambda _: model.embed(edges=new),
    }
    calls = [(name, call, count) for group, count in ((single, 20), (bulk, 1)) for name, call in group.items()]
    return warmed(lambda: {name: each_timed(map(call, range(count))) for name, call, count in calls})


def cli(work: Workspace, verb: str) -> Turns:
    if verb == "--help":
        return warmed(lambda: command(verb))
    jobs.publish(job := jobs.served_job(work, "gowalla"))
    everyone = ["--all", "--no-rerank", "-k", K, "--to", work.folder / "everyone.parquet"]
    return warmed(lambda: command(verb, job["output"], *([0] if verb == "similar" else everyone)))


def front(work: Workspace, way: str) -> Turns:
    """Ingest and a short training, from start to end. Python's has its imports behind it."""
    job = jobs.recommend_job(work, "gowalla", "front")
    job = jobs.changed(job, train={"steps": _FRONT_STEPS, "workers": 2 if way == "ray" else 1})
    if way == "python":
        import_module("sage.pipeline")
    while True:
        jobs.forget(job)
        if way == "python":
            sample = Sample(timed(sage.run, job, until="train", quiet=True)[0])
        else:
            sample = command("run", jobs.job_file(job), "--until", "train")
        sample.work = jobs.late_loss(jobs.record(job))
        yield sample


def compilation(work: Workspace) -> Turns:
    """What a whole run of the default model takes with no cached kernels, above the same run with them."""
    job = jobs.changed(jobs.recommend_job(work, "shop-20k", "compiled"), train={"epochs": 1})
    while True:
        with tempfile.TemporaryDirectory() as cache:
            runs = []
            for _ in range(2):
                jobs.forget(job)
                runs.append(command("run", jobs.job_file(job), environment={"NUMBA_CACHE_DIR": cache}))
        yield Sample(runs[0].seconds - runs[1].seconds, peak=runs[0].peak)
