"""`update`: what it publishes, and that it agrees with `embed` and with a run on the same tables."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sage
from sage.core.errors import DataError, JobError, QueryError, StoreError
from sage.core.hosts import Hosts
from sage.query.model import Model
from sage.query.updates import compaction, writer
from sage.store import versions
from tests.runs import edges_of, exported, on_disk, vectors_by_id
from tests.worlds import command, genre_of, paper_job, paper_tables, shop_job, shop_tables

LATER = 1_800_000_000
NEW_ITEM = pa.table({"item": [900], "title": ["jazz record new"], "genre": ["jazz"], "year": [2030]})


def bought(pairs, when=LATER, stars=4.0):
    users, items = zip(*pairs, strict=True)
    return pa.table({"user": users, "item": items, "stars": [stars] * len(users), "when": [when] * len(users)})


def assert_same_vectors(first, second):
    assert first.keys() == second.keys()
    np.testing.assert_allclose(list(first.values()), [second[key] for key in first], atol=2e-6)


def assert_stored_as_embedded(model, tmp_path, spaces=("similar",), **tables):
    before = {space: model.embed(**tables, space=space) for space in spaces}
    assert model.update(**tables)["published"]
    for space in spaces:
        stored = exported(model, tmp_path / space, space)
        for embedded in (before[space], model.embed(**tables, space=space)):
            for name, vectors in ((name, vectors_by_id(table)) for name, table in embedded.items()):
                assert_same_vectors(vectors, {key: stored[name][key] for key in vectors})


def test_new_nodes_are_found_with_the_vectors_that_embed_gives(own_model, tmp_path):
    edges = bought([(500, 0), (500, 6), (500, 12), (500, 900), (1, 901), (7, 901), (13, 901)])
    assert_stored_as_embedded(
        own_model, tmp_path, ("similar", "query", "candidate"), edges=edges, nodes={"item": NEW_ITEM}
    )
    model = sage.load(own_model.published.output.url)
    assert model.version == 2 and model.info()["nodes"] == {"user": 301, "item": 242}
    for_new = model.recommend([500], k=10)["id"].to_pylist()
    assert set(genre_of(for_new)) == {0} and not {0, 6, 12, 900} & set(for_new)
    assert (genre_of(model.similar([901], k=10)["id"]) == 1).mean() >= 0.8  # from its three buyers alone
    assert model.recommend([6], where="year = 2030").select(["id", "title"]).to_pylist() == [
        {"id": 900, "title": "jazz record new"}
    ]
    assert 900 in model.similar([0], k=45)["id"].to_pylist()
    assert set(genre_of(model.recommend(histories=[[900]], k=5)["id"])) == {0}
    assert 901 not in model.recommend([1], k=300)["id"].to_pylist()  # it is seen now


@pytest.mark.parametrize("name", ["graphsage", "pinsage"])
def test_networks_are_updated_too(name, shop, tmp_path):
    job = shop_job(
        shop, tmp_path / "out", model={"name": name, "dim": 8, "hidden": 8}, train={"steps": 5}, split={"test": 0}
    )
    job["edges"]["bought"] |= {"weight": None, "features": {"stars": "number"}}
    model = sage.run(job, quiet=True)
    assert_stored_as_embedded(model, tmp_path, edges=bought([(500, 0), (500, 900), (3, 900)]), nodes={"item": NEW_ITEM})
    assert_stored_as_embedded(model, tmp_path, edges=bought([(501, 900), (500, 6)], stars=1.0))
    model.update(compact=True)
    graph, rows = model.published.graph, model.published.live.find("user", [501, 500])
    stars = graph.edge_features()["bought"].dense[graph.lists().take(rows + graph.queries.start).feature_rows, 0]
    assert sorted(np.sign(stars)) == [-1, -1, 1, 1]  # below and above the mean, as they were given
    assert len(model.recommend([500, 501], k=3)) == 6


def test_a_classifier_labels_the_nodes_that_an_update_adds(tmp_path):
    model = sage.run(paper_job(paper_tables(np.random.default_rng(0)), tmp_path), quiet=True)
    nodes = pa.table({"id": [1000], "vector": [np.eye(12)[2] * 3]})
    edges = pa.table({"from": [1000] * 3, "to": [2, 8, 14]})
    model.update(edges, {"paper": nodes}, remove={"paper": [5]})
    for _ in range(2):
        assert model.predict([1000])["label"].to_pylist() == ["punk"]
        assert sorted(model.predict()["id"].to_pylist()) == [*range(5), *range(6, 600), 1000]
        model.update(compact=True)


def test_the_same_update_twice_changes_nothing(own_model, shop):
    tables = {"edges": bought([(500, 0), (500, 0), (2, 900)]), "nodes": {"item": NEW_ITEM}}
    tables |= {"remove": {"user": [9]}, "remove_edges": shop["edges"][:2]}
    first = own_model.update(**tables)
    assert first["counts"] == {
        "edges added": {"bought": 3},
        "edges removed": {"bought": 16},
        "nodes added": {"user": 1, "item": 1},
        "nodes removed": {"user": 1},
    }
    files = sorted(own_model.published.output.files())
    assert own_model.update(**tables) == first | {"published": False, "counts": {}}
    assert not own_model.update(shop["edges"][200:], {"item": shop["items"]})["published"]
    assert [it for it in sorted(own_model.published.output.files()) if it not in files and "cache/" not in it] == []


def test_a_node_file_changes_only_its_columns(own_model, tmp_path):
    before = vectors_by_id(own_model.embed(nodes={"item": pa.table({"item": [7]})})["item"])[7]
    (tmp_path / "items.csv").write_text("ITEM;genre\n7;jazz\n")
    assert own_model.update(nodes={"item": tmp_path / "items.csv"})["counts"] == {"nodes changed": {"item": 1}}
    own_model.update(nodes={"item": pa.table({"item": [7], "year": [1950.5]})})
    (row,) = own_model.similar([1], where="genre = 'jazz' and year < 1960").to_pylist()
    assert (row["id"], row["title"], row["year"]) == (7, "folk record 7", 1950.5)
    assert np.abs(exported(own_model, tmp_path / "to")["item"][7] - before).max() > 0.01


@pytest.mark.parametrize(
    ("tables", "error", "words"),
    [
        ({}, QueryError, "nothing to update"),
        ({"edges": pa.table({"user": ["ann"], "item": [1], "stars": [1], "when": [1]})}, DataError, "'ann' is not one"),
        ({"edges": bought([(1, 2)], stars=float("nan"))}, DataError, "must be finite"),
        ({"nodes": {"item": pa.table({"item": [1], "year": ["soon"]})}}, DataError, "'soon'"),
        ({"edges": bought([(1, 2)]), "remove_edges": pa.table({"user": [1], "item": [2]})}, DataError, "both added"),
        ({"remove": {"itme": [1]}}, JobError, "Did you mean 'item'"),
    ],
)
def test_a_bad_update_changes_nothing(own_model, tables, error, words):
    with pytest.raises(error, match=words):
        own_model.update(**tables)
    assert versions.version_numbers(own_model.published.output) == [1]


@pytest.mark.parametrize("seed", range(3))
def test_random_updates_give_the_graph_and_answers_that_they_should(seed, tmp_path, monkeypatch):
    """Against a list of rows, through merges and compactions, with a window and an inverted index."""
    monkeypatch.setattr("sage.inference.indexing._SEARCHED_WHOLE", 45 if seed else 1000)
    monkeypatch.setattr(compaction, "_MOST_CHANGED", 0.3 if seed == 2 else 9)
    random, count = np.random.default_rng(seed), 60
    far = "user" if seed == 1 else "item"

    def draw(size, start, nodes):
        ends = np.sort(random.integers(nodes, size=(2, size)), axis=0)
        return {
            (int(a), int(b), int(t)): float(w)
            for a, b, t, w in zip(
                *ends, random.integers(start, start + 40, size), random.integers(1, 4, size), strict=True
            )
        }

    def table(rows):
        return pa.table(
            dict(zip(("a", "b", "t", "w"), zip(*((*key, w) for key, w in rows.items()), strict=True), strict=True))
        )

    rows = draw(900, 0, count)
    ends = {"source": {"type": "user", "column": "a"}, "target": {"type": far, "column": "b"}}
    job = {
        "output": str(tmp_path),
        "edges": {"e": {"path": table(rows), **ends, "time": "t", "weight": "w", "window": 36}},
    }
    model = sage.run(job | {"model": {"dim": 8}, "train": {"steps": 5}, "split": {"test": 0}}, quiet=True)
    nodes = {end[1] for end in rows} | ({end[0] for end in rows} if far == "user" else set())
    for step in range(8):
        gone, pairs = int(random.integers(count)), {key[:2] for key in list(rows)[step::50]}
        new = draw(40, 2 * step, count + 2 * step) | dict.fromkeys(list(rows)[step + 1 :: 97], 9.0)
        new = {key: w for key, w in new.items() if key[:2] not in pairs and gone not in key[far == "item" : 2]}
        latest = max(key[2] for key in [*rows, *new])
        model.update(
            table(new), remove={far: [gone]}, remove_edges=pa.table(list(zip(*pairs, strict=True)), ["a", "b"])
        )
        nodes = (nodes | {it for key in new if key[2] >= latest - 36 for it in key[far == "item" : 2]}) - {gone}
        rows = {
            k: w
            for k, w in (rows | new).items()
            if k[:2] not in pairs and gone not in k[far == "item" : 2] and k[2] >= latest - 36
        }
        assert model.info()["edges"] == {"e": len(rows)}
        asked = sorted(nodes)[::7]
        for k, where in ((5, None), (5, "id % 2 = 0"), (500, None)):
            found, exact = (model.similar(asked, k, where=where, exact=it) for it in (False, True))
            assert (
                len(found)
                == len(asked) * min(k, len(nodes) - 1)
                == len(set(zip(*found.select(["query", "id"]).to_pydict().values(), strict=True)))
            )
            assert set(found["id"].to_pylist()) <= nodes
            assert np.isclose(found["score"], exact["score"], atol=1e-5).mean() > 0.95
    assert len(model.published.version["deltas"]) <= 4
    assert (model.published.version["graph"] != versions.read_version(model.published.output, 1)["graph"]) == (
        seed == 2
    )
    assert edges_of(tmp_path) == Counter((*key, w) for key, w in rows.items())


def test_compaction_keeps_the_space_and_gives_what_a_fresh_export_does(own_model, tmp_path):
    before, space = exported(own_model, tmp_path / "a"), own_model.info()["space_id"]
    own_model.update(nodes={"user": pa.table({"user": [777]})}, compact=True)  # a node that changes no other
    after = exported(own_model, tmp_path / "b")
    assert not after["user"].pop(777).any() and own_model.info()["space_id"] == space
    assert not own_model.published.version["deltas"]
    for name in before:
        assert_same_vectors(before[name], after[name])


def test_sharded_updates_give_the_same_model(own_model, tmp_path):
    twin = Model(shutil.copytree(own_model.published.output.url, tmp_path / "twin"), Hosts(2))
    for compact in (False, True):
        for model in (own_model, twin):
            model.update(
                bought([(500, 0), (500, 900), (3, 900)], LATER + compact), remove={"item": [5]}, compact=compact
            )
        first, second = (model.recommend([3, 500], k=5) for model in (own_model, twin))
        assert first["id"] == second["id"] and np.allclose(first["score"], second["score"], atol=1e-4)


def test_export_since_gives_what_changed_and_what_is_gone(own_model, shop, tmp_path):
    copy = exported(own_model, tmp_path / "all")
    own_model.update(bought([(500, 0), (500, 901)]))
    own_model.update(remove={"item": [901], "user": [3]})
    changed = exported(own_model, tmp_path / "since", since=1)
    assert set(changed["user"]) == {500} and set(changed["item"]) <= {0, *shop["edges"]["item"].to_pylist()[42:56]}
    gone = {name: pq.read_table(tmp_path / "since/_removed" / name)["id"].to_pylist() for name in copy}
    assert gone == {"user": [3], "item": []}
    del copy["user"][3]
    for name, vectors in exported(own_model, tmp_path / "all").items():
        assert_same_vectors(vectors, copy[name] | changed[name])
    assert exported(own_model, tmp_path / "since", since=3) == {"user": {}, "item": {}}
    with pytest.raises(StoreError, match="no version 9"):
        own_model.export(tmp_path / "since", since=9)


def test_rollback_undoes_additions_but_no_removal(own_model, shop):
    first, output = own_model.recommend([1], k=5), own_model.published.output.url
    own_model.update(bought([(500, 0), (1, first["id"][0].as_py())]))
    own_model.update(bought([(501, 0)]))
    assert own_model.rollback()["restored"] == 2 and own_model.rollback()["restored"] == 1
    assert own_model.version == 5 and own_model.recommend([1], k=5) == first
    with pytest.raises(QueryError, match="no earlier version"):
        own_model.rollback()
    own_model.update(bought([(502, 0)]), remove={"item": [7]}, remove_edges=shop["edges"][:1])
    expected = Counter({key: count for key, count in edges_of(output).items() if key[0] != 502})
    own_model.rollback()
    assert edges_of(output) == expected and 7 not in own_model.recommend([2], k=300)["id"].to_pylist()
    own_model.rollback(to=3)
    assert len(own_model.recommend([501], k=300)) == 238


def test_pruning_spares_runs_and_open_versions(own_model):
    output, reader = own_model.published.output, None
    for step in range(4):
        own_model.update(bought([(500 + step, 0)]), compact=True)
        reader = sage.load(output.url) if step == 0 else reader
    assert [it["pruned"] for it in own_model.info()["versions"]] == [False, False, True, False, False]
    assert len(reader.recommend([500])) == 10 and len((output / "models").names()) == 4
    with pytest.raises(StoreError, match="was pruned"):
        own_model.rollback(to=3)


def test_a_writer_that_loses_the_race_applies_its_change_on_top(own_model, monkeypatch):
    """As on object storage, where writers cannot take turns."""
    rival, planned = [bought([(501, 6)])], writer.planned

    def after_a_rival(*arguments):
        if rival:
            sage.load(own_model.published.output.url).update(rival.pop())
        return planned(*arguments)

    monkeypatch.setattr(versions, "taking_turns", nullcontext)
    monkeypatch.setattr(writer, "planned", after_a_rival)
    assert own_model.update(bought([(500, 0)]))["version"] == 3
    assert len(own_model.recommend([500, 501], k=2)) == 4


_DYING = """
import os, sys, sage
replace, left = os.replace, [int(sys.argv[3])]
def dying(*paths):
    left[0] -= 1
    replace(*paths) if left[0] else os.kill(os.getpid(), 9)
os.replace = dying
sage.load(sys.argv[1]).update(sys.argv[2])
"""


def test_updates_at_once_and_killed_ones_lose_nothing(own_model, tmp_path):
    output = own_model.published.output.url
    files = on_disk({str(n): bought([(500 + n, n)]) for n in range(4)}, tmp_path)
    writes = {"0": 2, "1": 0, "2": 9, "3": 0}  # it is killed before this file appears, or never
    started = [
        subprocess.Popen([sys.executable, "-c", _DYING, output, files[it], str(n or 999)]) for it, n in writes.items()
    ]
    assert [process.wait(timeout=300) for process in started] == [-9, 0, -9, 0]
    model = sage.load(output)
    assert model.version == 3 and len(model.recommend([501, 503], k=2)) == 4 and model.info()["nodes"]["user"] == 302
    done = command("update", output, "--edges", files["2"], "--json")
    assert json.loads(done.stdout)["version"] == 4 and "Nodes added: 1 user." in done.stderr


def test_a_window_holds_from_ingest_on(shop, tmp_path):
    job = shop_job(shop, tmp_path)
    job["edges"]["bought"]["window"] = "1d"
    sage.run(job, until="ingest", quiet=True)
    assert sage.Graph.open(tmp_path).num_edges == 24 * 60 + 1
    job["edges"]["bought"]["path"] = shop["edges"].set_column(3, "when", [np.asarray(shop["edges"]["when"]) * 1000])
    with pytest.raises(JobError, match="counts Unix seconds"):
        sage.run(job, until="ingest", quiet=True)


def test_a_run_starts_from_the_last_weights_and_keeps_updates_that_came_meanwhile(own_model, shop, monkeypatch):
    output = own_model.published.output.url
    own_model.update(bought([(500, 0)]))
    assert sage.run(shop_job(shop, output), quiet=True).version == 2  # nothing changed, so the update stays
    more = shop | {
        "edges": pa.concat_tables([shop["edges"], shop_tables(np.random.default_rng(1), 310, 246, 1)["edges"]])
    }
    job = shop_job(more, output, train={"epochs": 1, "negatives": 128, "warm_start": True})
    publish = sage.pipeline.Run._publish

    def after_an_update(*arguments):
        own_model.update(bought([(501, 6)]))
        publish(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(sage.pipeline.Run, "_publish", after_an_update)
        model = sage.run(job, quiet=True)
    assert model.version == 4 and len(model.recommend([501, 305], k=2)) == 4
    before, after = (vectors_by_id(it.embed(nodes={"item": shop["items"]})["item"]) for it in (own_model, model))
    assert np.mean([before[item] @ after[item] for item in before]) > 0.9
    assert model.report["evaluation"]["slices"]["all"]["methods"]["model"]["recall"]["mean"] < 0.75  # no leak
    assert sage.run(job, quiet=True).version == 4
    with pytest.raises(JobError, match="another shape"):
        sage.run(job | {"model": {"dim": 16}}, quiet=True)


def small_job(tables, output, **changes):
    return shop_job(tables, output, **{"model": {"dim": 8}, "train": {"steps": 3}, "split": {"test": 0}} | changes)


def test_a_run_on_the_same_tables_keeps_the_updates_that_the_job_has_room_for(shop, tmp_path):
    job = small_job(shop, tmp_path)
    model = sage.run(job, quiet=True)
    model.update(bought([(500, 0), (501, 0)]), {"item": NEW_ITEM}, remove={"item": [5]}, remove_edges=shop["edges"][:1])
    model.update(bought([(502, 0)]))
    model.rollback()
    model.erase({"user": [501]})
    expected = edges_of(tmp_path)
    for seed in (0, 1):  # after an erasure, and then with other settings
        assert sage.run(job | {"seed": seed}, quiet=True).info()["nodes"] == {"user": 301, "item": 240}
        assert edges_of(tmp_path) == expected
    job["edges"]["bought"]["time"], job["nodes"]["item"] = None, {"path": shop["items"], "id": "item"}
    untimed = sage.run(job, quiet=True)
    assert len(untimed.recommend([500], only=[900, 5])) == 1
    timed, first = sage.run(small_job(shop, tmp_path), quiet=True), untimed.version
    timed.update(remove_edges=shop["edges"][20:21])
    assert timed.rollback(first)["counts"]["edges removed"]["bought"] >= 1
    renamed = sage.run(job | {"edges": {"took": job["edges"]["bought"]}}, quiet=True)
    assert renamed.info()["nodes"] == {"user": 300, "item": 240}  # the nodes' changes still apply


def test_relations_from_one_log_with_windows_and_a_relation_that_has_no_direction(shop, tmp_path):
    job, start = small_job(shop, tmp_path), 1_700_000_000
    log, friends = job["edges"]["bought"], pa.table({"a": [1, 2], "b": [3, 4]})
    ends = {"source": {"type": "user", "column": "a"}, "target": {"type": "user", "column": "b"}}
    job["edges"] = {
        "bought": log | {"where": "stars > 1"},
        "viewed": log | {"where": "stars = 1", "window": "1d"},
        "knows": {"path": friends, **ends},
    }
    model = sage.run(job, quiet=True)
    viewed = shop["edges"].filter(
        (np.asarray(shop["edges"]["stars"]) == 1) & (np.asarray(shop["edges"]["when"]) > start + 250_000)
    )
    assert model.update(remove_edges=viewed[:1].select(["user", "item"]))["counts"]["edges removed"]["viewed"] >= 1
    assert not model.update({"knows": pa.table({"a": [3], "b": [1]})})["published"]
    assert model.update(remove_edges={"knows": pa.table({"a": [4], "b": [2]})})["counts"] == {
        "edges removed": {"knows": 1}
    }
    model.update(bought([(1, 2)], start + 10**7))
    assert model.info()["edges"]["viewed"] == 0
    model.erase({"user": [1]})  # whose edge moved the window
    assert model.info()["edges"]["viewed"] == 0
    model.update(compact=True)
    with pytest.warns(UserWarning, match="no column"):
        model.update({"viewed": pa.table({"user": [2], "item": [3]})}, compact=True)
    assert model.info()["edges"]["viewed"] == 1


def test_a_model_that_loses_every_edge_takes_updates_and_refuses_only_what_it_must(shop, tmp_path):
    job = small_job(shop, tmp_path)
    job["edges"]["bought"]["window"] = "1d"
    model = sage.run(job, quiet=True)
    model.update(remove={"user": range(300)})
    with pytest.raises(DataError, match="No bought edge would be left"):
        model.update(compact=True)
    model.update(bought([(500, item) for item in range(30)]), compact=True)
    with pytest.raises(QueryError, match="Nothing was erased"):
        model.erase({"user": [500]})
    model.rollback(2)
    model.erase({"user": [500]})
    assert [it["pruned"] for it in model.info()["versions"]] == [False, False, True, False, False]


def test_csv_rows_join_the_types_that_parquet_gave(shop, tmp_path):
    more = {"day": [date(2020, 1, 1)] * 240, "sold": [True] * 240, "code": ["a"] * 240, "tags": [["x", "y"]] * 240}
    job = small_job(shop | {"items": pa.table(shop["items"].to_pydict() | more)}, tmp_path / "out")
    job["nodes"]["item"] |= {"keep": list(more), "features": {"tags": "tags"}}
    model = sage.run(job, quiet=True)
    (tmp_path / "items.csv").write_text("item,day,sold,code,tags\n5,2024-05-01,0,1.50,y|z\n")
    model.update(nodes={"item": tmp_path / "items.csv"})
    found = model.similar([1], where="not sold").select(list(more)).to_pylist()
    assert found == [{"day": date(2024, 5, 1), "sold": False, "code": "1.50", "tags": ["y", "z"]}]
    with pytest.warns(UserWarning, match="'sould' is not read. Did you mean 'sold'"):
        model.update(nodes={"item": pa.table({"item": [5], "sould": [True]})})
    (tmp_path / "empty.csv").touch()
    with pytest.raises(DataError, match="it is empty"):
        model.update(tmp_path / "empty.csv")
