"""Nothing that is being predicted, or is held out, reaches its own prediction."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sage
from sage.core.files import Folder
from sage.core.jobfile import load_job
from sage.core.ragged import owners_of
from sage.store import versions
from sage.store.graph import StoredGraph
from sage.store.segments import Segment
from sage.tasks.fitting import Fitting
from sage.tasks.registry import completed
from sage.training.network import choose_id_types
from sage.training.workers import Workers
from tests.messy import pairs_of
from tests.runs import assert_same_weights

SMALL = {"dim": 16, "hidden": 16}


def random_edges(seed, count, users=80, items=60):
    random = np.random.default_rng(seed)
    columns = {"a": random.integers(users, size=count), "b": random.integers(items, size=count)}
    return pa.table({**columns, "when": random.permutation(count), "weight": 1 + random.random(count)})


def relation(table, source="user", target="item", ends="ab", **more):
    source, target = ({"type": name, "column": it} for name, it in zip((source, target), ends, strict=True))
    return {"path": table, "source": source, "target": target, **more}


def echoing_job(output, one_type=False, **changes):
    """Every predicted edge is also there twice, in another relation, reversed in a third, and untimed in a fourth."""
    edges, (user, item) = random_edges(0, 700), ("node", "node") if one_type else ("user", "item")
    relations = {
        "bought": relation(pa.concat_tables([edges, edges]), user, item, time="when", weight="weight"),
        "viewed": relation(edges, user, item, time="when"),
        "sold_to": relation(edges, item, user, "ba", time="when", directed=True),
        "listed": relation(edges, user, item),
    }
    return {"output": str(output), "edges": relations, "train": {"batch_size": 32, "negatives": 16}, **changes}


def ingested(job):
    sage.run(job, until="ingest", quiet=True)
    output = Folder(job["output"])
    return StoredGraph(Segment(output, versions.last_ingested(output)["graph"]), completed(load_job(job)))


def task_of(job):
    graph = ingested(job)
    return Fitting(graph, choose_id_types(graph)[0], None, None).task("train")


def both_ways(first, second):
    return {*zip(first.tolist(), second.tolist(), strict=True), *zip(second.tolist(), first.tolist(), strict=True)}


def joined(lists):
    return both_ways(lists.owners, lists.indices)


def messages(batch):
    """The pairs of nodes that a step's messages pass between."""
    if hasattr(batch.source, "batch"):
        return {pair for block in batch.source.batch.blocks for pair in pairs_of(block)}
    block = batch.source.block
    return both_ways(block.dst_nodes[owners_of(block.offsets)], batch.nodes[block.indices])


@pytest.mark.parametrize("one_type", [False, True])
@pytest.mark.parametrize("name", ["sage", "graphsage"])
def test_no_copy_of_a_target_is_in_any_workers_batch(name, one_type, tmp_path):
    task = task_of(echoing_job(tmp_path, one_type, model={"name": name, "fanouts": [200, 200], **SMALL}))
    for step in range(4):
        examples = task.traverse.examples(step)
        targets = both_ways(examples.queries[examples.targets.owners], examples.targets.values)
        for workers in (Workers(), Workers(0, 2), Workers(1, 2)):
            passed = messages(task.batch(step, workers))
            assert len(passed) > 50 and not passed & targets
            assert passed <= joined(task.graph.lists("train"))


def test_walks_do_not_reach_a_target_through_its_own_edge(tmp_path):
    pairs = pa.table({"a": np.arange(200), "b": np.arange(200)})  # each user's only route to its item
    edges = {"bought": relation(pairs), "viewed": relation(pairs)}
    task = task_of({"output": str(tmp_path), "edges": edges, "model": {"name": "pinsage", **SMALL}})
    examples = task.traverse.examples(0)
    assert not messages(task.batch(0, Workers())) & both_ways(examples.queries, examples.targets.values)


@pytest.mark.parametrize("copies", [1, 3])
def test_a_targets_popularity_does_not_count_the_pair_being_predicted(copies, tmp_path):
    pairs = pa.table({"a": np.arange(200).repeat(copies) // 4, "b": np.arange(200).repeat(copies)})
    task = task_of({"output": str(tmp_path), "edges": {"bought": relation(pairs)}, "model": SMALL})
    assert not task.batch(0, Workers()).contrast.target_bias.any()  # each item has one user


@pytest.mark.parametrize("name", ["sage", "graphsage"])
def test_temporal_batches_hold_nothing_from_the_future(name, tmp_path):
    task = task_of(echoing_job(tmp_path, model={"name": name, **SMALL}, samplers={"temporal": True}))
    times = task.adjacency.times
    for step in range(4):
        batch, examples = task.batch(step, Workers()), task.traverse.examples(step)
        if name == "sage":
            block = batch.source.block
            assert block.num_edges and (times[block.edges] <= examples.times[owners_of(block.offsets)]).all()
            continue
        limits = np.full(len(batch.nodes), examples.times.min())
        limits[batch.queries] = limits[batch.contrast.targets] = examples.times
        for block in batch.source.batch.blocks[::-1]:
            theirs = limits[owners_of(block.offsets)]
            assert block.num_edges and (times[block.edges] <= theirs).all()
            limits = np.append(limits, np.full(len(block.src_nodes) - len(limits), np.inf))
            np.minimum.at(limits, block.indices, theirs)


@pytest.mark.parametrize("one_type", [False, True])
def test_a_random_split_holds_a_pair_out_of_every_relation(one_type, tmp_path):
    graph = ingested(echoing_job(tmp_path, one_type, split={"by": "random", "valid": 0.2, "test": 0.2}))
    everything = joined(graph.targets("all"))
    for view, share in (("train", 0.6), ("valid", 0.8)):
        assert joined(graph.lists(view)) == joined(graph.targets(view))
        assert len(joined(graph.lists(view))) / len(everything) == pytest.approx(share, abs=0.06)


def test_a_time_split_is_one_cutoff_that_untimed_copies_follow(tmp_path):
    graph = ingested(echoing_job(tmp_path, split={"by": "time", "valid": 0.2, "test": 0.2}))
    for view, cutoff in (("train", 419), ("valid", 559)):
        assert graph.lists(view).times.max() == cutoff
        assert joined(graph.lists(view)) == joined(graph.targets(view))


def test_held_out_files_change_nothing_that_is_published(tmp_path):
    edges = random_edges(0, 700)

    def run(name, split):
        job = {"edges": {"bought": relation(edges)}, "model": SMALL, "train": {"steps": 10}, "split": split}
        return sage.run(job, output=tmp_path / name, quiet=True)

    plain = run("plain", {"valid": 0, "test": 0})
    measured = run("measured", {"valid": random_edges(1, 200, 90, 70), "test": random_edges(2, 200, 90, 70)})
    assert measured.info()["measured_on"] == "test"
    assert sage.Graph.open(tmp_path / "measured").num_edges == 700
    assert_same_weights(tmp_path / "plain", tmp_path / "measured")
    assert measured.recommend(all=True, k=60) == plain.recommend(all=True, k=60)
    measured.export(tmp_path / "vectors")
    assert sorted(pq.read_table(tmp_path / "vectors/item")["id"].to_pylist()) == list(range(60))


def test_the_test_file_tunes_nothing(tmp_path):
    job = {"edges": {"bought": relation(random_edges(0, 700))}, "model": SMALL, "train": {"epochs": 5}}
    first, second = (
        sage.run(
            job | {"split": {"valid": random_edges(1, 200), "test": random_edges(seed, 200)}},
            output=tmp_path / str(seed),
            quiet=True,
        )
        for seed in (2, 3)
    )
    assert first.recommend(all=True) == second.recommend(all=True)


@pytest.mark.parametrize(("name", "by"), [("sage", "random"), ("sage", "time"), ("graphsage", "random")])
def test_on_a_random_graph_the_report_shows_chance(name, by, tmp_path):
    edges = random_edges(0, 6000, users=600, items=400)
    relations = {"bought": relation(pa.concat_tables([edges, edges]), time="when"), "viewed": relation(edges)}
    job = {
        "edges": relations,
        "model": {"name": name, **SMALL},
        "train": {"epochs": 4, "negatives": 64},
        "split": {"by": by, "test": 0.2},
    }
    for method, figures in sage.run(job, output=tmp_path, quiet=True).info()["metrics"].items():
        assert figures["recall"]["mean"] == pytest.approx(20 / 392, abs=0.025), method
