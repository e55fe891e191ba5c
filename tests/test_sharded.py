"""Divided work gives what one process does. The hosts here are in this process, and are sent pickles."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ray import cloudpickle

import sage
from sage.core import adjacency
from sage.core.errors import DataError
from sage.core.executor import Executor
from sage.core.hosts import Hosts
from sage.core.sections import Walks
from sage.pipeline import Run
from sage.query.model import Model
from sage.sampling.batches import sample_batch
from sage.sampling.hidden import Hidden
from sage.sampling.neighbours import Neighbours, WeightedNeighbours
from sage.sampling.walks import WalkNeighbours
from sage.store import sorting
from sage.store.sharded import ShardedGraph
from tests.facts import fact_job, grouped_facts
from tests.runs import assert_same_weights, on_disk, vectors_of
from tests.test_store import contents, featured_job, ingested
from tests.test_training import interrupted
from tests.worlds import paper_job, paper_tables, shop_job

GROUPS = {}


class Apart(Hosts):
    def __init__(self, count):
        super().__init__(count)
        GROUPS[id(self)] = self

    def __reduce__(self):
        return group, (id(self),)

    def ask(self, function, calls, borrowed=False):
        def copied(value):
            return cloudpickle.loads(cloudpickle.dumps(value))

        return copied(super().ask(*copied((function, calls))))


def group(key):
    return GROUPS[key]


@pytest.fixture
def among(monkeypatch):
    """Runs use so many hosts from now on."""

    def use(count):
        class Divided(Executor):
            hosts = Apart(count) if count > 1 else Hosts()

        monkeypatch.setattr(Run, "_choose_executor", lambda run: Divided(run.reporter))
        return {"graph.placement": "sharded" if count > 1 else "replicated"}

    return use


def in_pieces(tables, folder, files=1):
    for name, table in tables.items():
        (folder / name).mkdir()
        for number in range(files):
            pq.write_table(table[number::files], folder / name / f"{number}.parquet", row_group_size=50)
    return {name: str(folder / name) for name in tables}


def with_text_ids(tables):
    def spelled(table, name):
        return table.set_column(
            table.column_names.index(name), name, pa.array([f"é{it}" for it in table[name].to_pylist()])
        )

    return {"edges": spelled(spelled(tables["edges"], "user"), "item"), "items": spelled(tables["items"][20:], "item")}


@pytest.mark.parametrize(("files", "text"), [(1, False), (13, True)])
@pytest.mark.parametrize("make_job", [shop_job, featured_job])
def test_hosts_ingest_what_one_process_does(shop, tmp_path, among, files, text, make_job):
    paths = in_pieces(with_text_ids(shop) if text else shop, tmp_path, files)
    expected = ingested(make_job(paths, tmp_path / "one"))
    among(3)
    found = ingested(make_job(paths, tmp_path / "three"))
    assert contents(found) == contents(expected) and found.relations == expected.relations
    assert found.columns("item", ["title", "year"]) == expected.columns("item", ["title", "year"])


def test_hosts_find_faults_that_lie_between_their_files(shop, tmp_path, among):
    among(2)
    paths = in_pieces(shop, tmp_path, 8)
    pq.write_table(shop["items"][1:2], tmp_path / "items/8.parquet")
    with pytest.raises(DataError, match="id 1 is listed twice"):
        ingested(shop_job(paths, tmp_path / "out"))
    (tmp_path / "items/8.parquet").unlink()
    for number in range(1, 8, 2):
        table = shop["edges"][number::8]
        pq.write_table(
            table.set_column(2, "stars", table["stars"].cast("string")), tmp_path / f"edges/{number}.parquet"
        )
    with pytest.raises(DataError, match=r"1.parquet: column 'stars' holds text.*0.parquet"):
        ingested(shop_job(paths, tmp_path / "out"))


@pytest.mark.parametrize("timed", [False, True])
def test_a_hub_handled_in_pieces_on_disk_gives_the_same_model(shop, tmp_path, monkeypatch, timed):
    random = np.random.default_rng(0)
    hub = shop["edges"][:1500].set_column(1, "item", [np.zeros(1500, int)])
    tables = with_text_ids(shop | {"edges": pa.concat_tables([shop["edges"], hub.take(random.permutation(1500))])})

    def run(name):
        job = shop_job(tables, tmp_path / name, train={"steps": 10}, model={"dim": 16, "ids": True})
        job["edges"]["bought"] |= {"time": "when"} if timed else {"time": None, "weight": None}
        job["edges"]["liked"] = job["edges"]["bought"] | {"where": "stars > 3", "time": None}
        model = sage.run(job, quiet=True)
        return contents(model.published.graph), model.recommend(all=True, rerank=False)

    graph, expected = run("whole")
    monkeypatch.setattr(sorting, "MOST_SORTED", 300)
    monkeypatch.setattr(adjacency, "SLAB", 500)
    monkeypatch.setattr("sage.core.memory.budget", lambda: 64)
    pieced, found = run("pieces")
    assert pieced == graph and found["id"] == expected["id"]
    np.testing.assert_allclose(found["score"], expected["score"], atol=1e-4)


@pytest.mark.parametrize("count", [2, 7])
@pytest.mark.parametrize("kind", [Neighbours, WeightedNeighbours, WalkNeighbours])
def test_shards_draw_the_same_samples(shop, tmp_path, count, kind):
    whole = ingested(featured_job(shop, tmp_path, graph={"partitions": 3}))
    sharded, random = ShardedGraph(whole.segment, whole.job, Apart(count)), np.random.default_rng(count)
    lists, seeds = whole.adjacency("train"), random.integers(whole.num_nodes, size=40)
    hidden = Hidden(lists.owners[::5], lists.indices[::5])
    for nodes, before in ((seeds, None), (seeds, random.choice(lists.times, 40)), (seeds[:0], None)):
        batches = []
        for graph in (whole, sharded):
            walks = (Walks(), graph.candidates) if kind is WalkNeighbours else ()
            batches.append(
                sample_batch(kind(graph.adjacency("train"), graph.keys, *walks), nodes, [4, 3], 7, hidden, before)
            )
        for ours, theirs in zip(*(batch.blocks for batch in batches), strict=True):
            np.testing.assert_equal(vars(ours), vars(theirs))
            assert ours.num_edges or not len(nodes)


def test_a_host_holds_only_its_share_of_the_edges(shop, tmp_path):
    whole = ingested(shop_job(shop, tmp_path))
    lists = ShardedGraph(whole.segment, whole.job, hosts := Apart(3)).lists()
    held = [len(host.kept[lists.key][0].indices) for host in hosts._hosts]
    assert sum(held) == 2 * len(shop["edges"]) and max(held) < 0.45 * sum(held)


def shared(first, second):
    pairs = [set(zip(it["query"].to_pylist(), it["id"].to_pylist(), strict=True)) for it in (first, second)]
    return len(pairs[0] & pairs[1]) / len(pairs[0])


@pytest.mark.parametrize("name", ["sage", "pinsage"])
def test_a_sharded_run_learns_and_answers_as_one_process(shop, tmp_path, among, name):
    paths, train = on_disk(shop, tmp_path), {"epochs": 2, "negatives": 64, "precision": "fp32", "batch_size": 256}
    job = shop_job(paths, tmp_path / "one", model={"name": name, "dim": 16, "hidden": 16}, train=train)
    one = sage.run(job, quiet=True)
    three = sage.run(job, output=tmp_path / "three", overrides=among(3), quiet=True)
    assert_same_weights(tmp_path / "one", tmp_path / "three", 1e-4)
    assert three.info()["indexes"]["candidate/item"]["kind"] == "3 shards of Flat"
    for options in ({}, {"rerank": False}, {"where": "year > 2015", "k": 300}):
        assert shared(one.recommend(all=True, **options), three.recommend(all=True, **options)) > 0.98
    assert shared(one.similar(range(240)), three.similar(range(240))) > 0.98
    recalls = [model.info()["metrics"]["model"]["recall"]["mean"] for model in (one, three)]
    assert recalls[0] == pytest.approx(recalls[1], abs=0.01)

    bulk, new = Model(tmp_path / "three", Apart(2)), pa.table({"user": [999, 999, 3], "item": [0, 6, 777]})
    assert bulk.recommend(all=True) == three.recommend(all=True)
    for kind, table in three.embed(edges=new).items():
        np.testing.assert_allclose(vectors_of(bulk.embed(edges=new)[kind]), vectors_of(table), atol=1e-6)
    for model, folder in ((three, "a"), (bulk, "b")):
        model.export(tmp_path / folder)
    assert pq.read_table(tmp_path / "a/user") == pq.read_table(tmp_path / "b/user")


def test_sharded_features_classify_as_one_process(tmp_path, among):
    job = paper_job(on_disk(paper_tables(np.random.default_rng(0)), tmp_path), tmp_path / "one")
    job["train"] |= {"precision": "fp32", "epochs": 10}
    one = sage.run(job, quiet=True)
    three = sage.run(job, output=tmp_path / "three", overrides=among(3), quiet=True)
    assert_same_weights(tmp_path / "one", tmp_path / "three", 1e-4)
    assert one.predict()["label"] == three.predict()["label"]


def test_a_checkpoint_resumes_on_any_number_of_shards(shop, tmp_path, among, capsys):
    train = {"steps": 12, "negatives": 32, "checkpoint_every": 4, "precision": "fp32"}
    job = shop_job(on_disk(shop, tmp_path), tmp_path / "moved", train=train, split={"valid": 0, "test": 0})
    sage.run(job, output=tmp_path / "unbroken", quiet=True)
    for count in (3, 2):
        interrupted(job | {"graph": {"placement": among(count)["graph.placement"]}}, 5)
    sage.run(job, overrides=among(1))
    assert "Resuming from the checkpoint at step 8." in capsys.readouterr().err
    assert_same_weights(tmp_path / "moved", tmp_path / "unbroken")


@pytest.mark.parametrize("name", ["rgcn", "nbfnet"])
def test_hosts_complete_facts_as_one_process_does(tmp_path, among, name):
    paths = in_pieces({"facts": grouped_facts(np.random.default_rng(0), 60, 300)}, tmp_path, 13)
    job = fact_job(paths["facts"], model={"name": name, "dim": 8, "hidden": 8, "hops": 2}, train={"epochs": 1})
    expected = sage.run(job, output=tmp_path / "one", quiet=True)
    found = sage.run(job, output=tmp_path / "three", overrides=among(3), quiet=True)
    assert_same_weights(tmp_path / "one", tmp_path / "three", 1e-4)
    assert found.report["evaluation"] == expected.report["evaluation"]
