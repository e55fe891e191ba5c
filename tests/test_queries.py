"""Asking a published model, from Python."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import sage
from sage.core.errors import DataError, QueryError
from sage.core.ragged import Ragged
from sage.query.output import write_tables
from sage.retrieval.index import Index
from sage.tables.sources import python_values
from tests.worlds import GENRES, genre_of, paper_job, paper_tables, shop_job

QUICK = {"train": {"steps": 8}, "split": {"valid": 0, "test": 0}}


@pytest.fixture(scope="module", params=["sage", "graphsage", "pinsage"])
def model(request, shop, tmp_path_factory):
    if request.param == "sage":
        return request.getfixturevalue("shop_model")
    options = {"name": request.param, "dim": 16, "hidden": 16}
    return sage.run(shop_job(shop, tmp_path_factory.mktemp("model"), model=options, **QUICK), quiet=True)


def ids(table):
    return table["id"].to_pylist()


def by_id(table):
    return dict(zip(ids(table), np.array(table["embedding"].to_pylist()), strict=True))


def exported(model, folder, node_type, space="similar"):
    model.export(folder / space, space)
    return by_id(pq.read_table(folder / space / node_type))


def bought(shop, user):
    return shop["edges"].filter(np.asarray(shop["edges"]["user"]) == user)


def snapshot(output):
    files = (path for path in output.rglob("*") if path.is_file() and path.relative_to(output).parts[0] != "cache")
    return {path: path.read_bytes() for path in files}


def test_results_have_the_promised_form(model, shop):
    found = model.recommend([2, "1", 2], k=3)
    assert found.column_names == ["query", "rank", "id", "score", "title", "genre", "year"]
    assert found["query"].to_pylist() == [2] * 3 + [1] * 3 + [2] * 3
    assert found["rank"].to_pylist() == [1, 2, 3] * 3
    assert found["title"].to_pylist() == shop["items"]["title"].take(found["id"]).to_pylist()
    assert model.recommend([]).schema == model.recommend(histories=[]).schema == found.schema
    assert len(model.similar([])) == 0


@pytest.mark.parametrize("options", [{}, {"exact": True}, {"rerank": False}])
def test_filters_and_a_k_above_the_catalogue(model, shop, options):
    unseen = set(range(240)) - set(bought(shop, 1)["item"].to_pylist())
    everything = model.recommend(1, k=10**6, **options)
    assert sorted(ids(everything)) == sorted(unseen)
    assert (np.diff(everything["score"]) <= 0).all()
    filters = {"where": "year >= 2010", "only": range(100), "exclude": ["30", 31, 9999], "k": 500, **options}
    allowed = {item for item in range(100) if item % 41 >= 30} - {30, 31}
    assert sorted(ids(model.recommend([1], **filters))) == sorted(allowed & unseen)
    assert sorted(ids(model.recommend(histories=[[32]], **filters))) == sorted(allowed - {32})
    assert sorted(ids(model.similar([32], **filters))) == sorted(allowed - {32})
    assert len(model.recommend([1], where="year > 3000", **options)) == 0


def test_exported_vectors_reproduce_the_answers(model, shop, tmp_path):
    users, items = exported(model, tmp_path, "user", "query"), exported(model, tmp_path, "item", "candidate")
    for user in (0, 299):
        scores = {item: items[item] @ users[user] for item in set(items) - set(bought(shop, user)["item"].to_pylist())}
        found = model.recommend([user], exact=True, rerank=False)
        assert found["score"].to_pylist() == pytest.approx(sorted(scores.values())[:-11:-1], abs=1e-4)
        assert found["score"].to_pylist() == pytest.approx([scores[item] for item in ids(found)], abs=1e-4)
    unit, near = exported(model, tmp_path, "item"), model.similar([5], exact=True)
    cosines = sorted(unit[5] @ vector for vector in unit.values())
    assert cosines[-1] == pytest.approx(1, abs=1e-5)
    assert near["score"].to_pylist() == pytest.approx(cosines[-2:-12:-1], abs=1e-5)
    about = json.loads((tmp_path / "similar/_sage.json").read_text())
    assert (about["metric"], about["space_id"]) == ("cosine", model.info()["space_id"])


def test_embed_reproduces_export_and_changes_nothing(model, shop, tmp_path):
    before = snapshot(Path(model.job.output))
    pyarrow.csv.write_csv(shop["items"][:20], tmp_path / "items.csv")
    requests = [
        {"edges": shop["edges"][:40]},
        {"nodes": {"item": tmp_path / "items.csv"}},
        {"nodes": {"item": shop["items"].select(["item", "year"])[:5], "user": pa.table({"user": [3]})}},
    ]
    stored = {name: exported(model, tmp_path, name) for name in ("user", "item")}
    for request in requests:
        for name, table in model.embed(**request).items():
            for node, vector in by_id(table).items():
                assert vector == pytest.approx(stored[name][node], abs=1e-4), (list(request), name, node)
    assert snapshot(Path(model.job.output)) == before


def test_new_nodes_get_finite_vectors(model):
    items = pa.table({"item": ["new", "blank"], "genre": ["jazz", "polka"]})
    found = model.embed(pa.table({"user": [1000, 1000], "item": ["new", "6"]}), {"item": items})
    assert (ids(found["user"]), ids(found["item"])) == ([1000], ["new", "blank", "6"])
    assert np.linalg.norm(by_id(found["user"])[1000]) == pytest.approx(1, abs=1e-5)
    assert np.isfinite(found["item"]["embedding"].to_pylist()).all()


def test_histories_do_not_depend_on_their_form_or_company(model):
    alone = model.recommend(histories=[[6, 12, 18]])
    assert ids(model.recommend(histories=[[1], [6, 12, 18], []]))[10:20] == ids(alone)
    columns = {"user": ["ann"] * 3, "item": [18, 6, 12]}
    for table in (pa.table(columns), pd.DataFrame(columns), pl.DataFrame(columns), {"bought": pa.table(columns)}):
        found = model.recommend(histories=table)
        assert (ids(found), set(found["query"].to_pylist())) == (ids(alone), {"ann"})
    with pytest.warns(UserWarning, match="1 edges of the histories"):
        assert len(model.recommend(histories=pa.table({"user": [1], "item": [9999]}))) == 10


def test_answers_follow_the_planted_genres(shop_model):
    everyone = shop_model.recommend(all=True, k=5)
    assert everyone["query"].to_pylist() == np.repeat(np.arange(300), 5).tolist()
    assert np.mean(genre_of(everyone["query"]) == genre_of(everyone["id"])) > 0.9
    assert ids(everyone)[35:40] == ids(shop_model.recommend([7], k=5))
    assert set(shop_model.recommend(histories=[[2, 8, 14]], k=5)["genre"].to_pylist()) == {"punk"}
    assert set(shop_model.similar([3], k=5)["genre"].to_pylist()) == {"soul"}
    assert set(genre_of(shop_model.similar([4], k=5, type="user")["id"])) == {4}


def test_a_users_own_edges_as_a_history_give_their_answers(shop_model, shop):
    assert ids(shop_model.recommend(histories=bought(shop, 7))) == ids(shop_model.recommend([7]))


def test_a_cold_item_lies_with_its_genre(shop_model, tmp_path):
    new = pa.table({"item": range(1000, 1006), "title": [f"{name} record" for name in GENRES], "genre": GENRES})
    stored, cold = exported(shop_model, tmp_path, "item"), by_id(shop_model.embed(nodes={"item": new})["item"])
    nearest = [max(stored, key=lambda item: stored[item] @ vector) for vector in cold.values()]
    assert genre_of(nearest).tolist() == list(range(6))


def test_ids_may_come_in_any_container(shop_model):
    expected = shop_model.similar([1, 2])
    arrow = pa.chunked_array([[1], [2]], pa.int32())
    for given in ((1, 2), np.array([1, 2]), pd.Series([1.0, 2.0]), pl.Series(["1", "2"]), arrow, list(arrow)):
        assert shop_model.similar(given).equals(expected)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model: model.recommend([1, 9999]), "no user with the id 9999.*history"),
        (lambda model: model.recommend(histories=[["x"]]), "no item with the id 'x'"),
        (lambda model: model.recommend(histories=[1, 2]), "list of lists"),
        (lambda model: model.recommend(), "Say whom"),
        (lambda model: model.recommend([1], k=0), "k is 0"),
        (lambda model: model.similar([1], where='genre = "jazz"'), "single quotes"),
        (lambda model: model.embed(), "nothing to embed"),
        (lambda model: model.embed(nodes=pd.DataFrame({"item": [1]})), "maps node types to tables"),
        (lambda model: model.embed({"sold": pa.table({})}), "no relation 'sold'"),
        (lambda model: model.export("unused", space="querry"), "Did you mean 'query'"),
        (lambda model: model.embed(nodes={"item": pa.table({"item": [1]})}, space="query"), "name no user"),
        (lambda model: model.predict(), "no labels"),
    ],
)
def test_mistakes(shop_model, ask, message):
    with pytest.raises(QueryError, match=message):
        ask(shop_model)


def test_an_export_replaces_only_an_export(shop_model, shop, tmp_path):
    for _ in range(2):
        shop_model.export(tmp_path / "vectors")
    with pytest.raises(QueryError, match="export of every node"):
        shop_model.embed(shop["edges"][:1], to=tmp_path / "vectors")
    assert len(pq.read_table(tmp_path / "vectors/item")) == 240
    (tmp_path / "item").mkdir()
    pq.write_table(shop["items"], tmp_path / "item/part-00000.parquet")
    with pytest.raises(QueryError, match="not from an earlier export"):
        shop_model.export(tmp_path)
    assert pq.read_table(tmp_path / "item").equals(shop["items"])


def test_users_text_stays_text_in_files(tmp_path):
    table = pa.table({"id": ["-x7Q", "@SUM(A1)"], "title": ["=1+1", 'a,\n"b"'], "x": [[1.5], [np.nan]]})
    write_tables([table], tmp_path / "a.csv")
    expected = {"id": ["-x7Q", "'@SUM(A1)"], "title": ["'=1+1", 'a,\n"b"']}
    assert pd.read_csv(tmp_path / "a.csv")[["id", "title"]].to_dict("list") == expected
    write_tables([pa.table({"key": pa.array([bytes(16)], pa.uuid())})], tmp_path / "b.csv")
    assert "00000000-0000-0000-0000-000000000000" in (tmp_path / "b.csv").read_text()
    write_tables([table], tmp_path / "a.json")
    assert json.loads((tmp_path / "a.json").read_text())[1] == {"id": "@SUM(A1)", "title": 'a,\n"b"', "x": [None]}


def test_a_query_on_a_known_id_imports_no_torch(shop_model):
    script = (
        "import sys, sage, sage.cli; model = sage.load(sys.argv[1]); model.info();"
        "model.recommend([1], where='year > 2000'); model.similar([1]);"
        "print(sorted({'torch', 'ray', 'dgl'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script, shop_model.job.output], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr


def test_the_similar_command_loads_no_library_that_it_does_not_use(shop_model):
    script = (
        "import atexit, sys, sage.cli;"
        "atexit.register(lambda: print(sorted({'torch', 'numba', 'pandas', 'duckdb'} & set(sys.modules))));"
        "sage.cli.main()"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, "similar", shop_model.job.output, "1"], text=True)
    assert len(printed.splitlines()) == 12 and printed.endswith("[]\n")


@pytest.mark.parametrize("name", ["sage", "graphsage"])
def test_a_graph_with_everything(shop, tmp_path, name):
    """Text ids, three node types, relations from one log, and every kind of feature on nodes and on edges."""

    def described(groups):
        groups = [None if row % 9 == 0 else int(group) for row, group in enumerate(groups)]
        makers = {
            "number": float,
            "category": str,
            "tags": lambda group: [GENRES[group], "music"],
            "vector": lambda group: [float(group), 1.0],
            "text": lambda group: f"some {GENRES[group]}",
        }
        return {kind: [None if it is None else make(it) for it in groups] for kind, make in makers.items()}

    rows = shop["edges"][:700].to_pydict()
    ends = {"user": [f"{it:03d}" for it in rows["user"]], "item": [f"i{it}" for it in rows["item"]]}
    log = pl.DataFrame(rows | ends | described(genre_of(rows["item"])))
    items = pl.DataFrame({"item": [f"i{it}" for it in range(250)], **described(genre_of(range(250)))})
    features = {kind: kind for kind in described([])}
    link = {"source": {"type": "user", "column": "user"}, "target": {"type": "item", "column": "item"}}
    made = {"source": {"type": "item", "column": "item"}, "target": {"type": "maker", "column": "category"}}
    job = {
        "output": tmp_path / "out",
        "nodes": {"item": {"path": items, "id": "item", "features": features, "keep": ["tags", "text"]}},
        "edges": {
            "liked": {"path": log, **link, "where": "stars >= 3", "time": "when", "features": features},
            "saw": {"path": log, **link, "where": "stars < 3", "weight": "stars"},
            "made": {"path": items, **made, "missing_ids": "skip"},
        },
        "model": {"name": name, "dim": 8},
        **QUICK,
    }
    model = sage.run(job, quiet=True)
    liked = len(log.filter(pl.col("stars") >= 3))
    assert model.info()["edges"] == {"liked": liked, "saw": 700 - liked, "made": 222}
    found = model.recommend(["007"], where="list_contains(tags, 'jazz')")
    assert found["query"][0].as_py() == "007" and found["tags"].to_pylist() == [["jazz", "music"]] * 10
    with pytest.raises(QueryError, match="no user with the id 7"):
        model.recommend([7])

    stored = {name: exported(model, tmp_path, name) for name in ("user", "item", "maker")}
    (tmp_path / "items.csv").write_text("item,tags,vector,category\ni1,folk|music,1 1,1\n")
    for request in ({"edges": log[:30]}, {"edges": {"made": items[:9]}}, {"nodes": {"item": tmp_path / "items.csv"}}):
        for node_type, table in model.embed(**request).items():
            for node, vector in by_id(table).items():
                assert vector == pytest.approx(stored[node_type][node], abs=1e-4)
    fresh = log[:14].with_columns(user=pl.lit("new"), category=pl.lit("unheard of"))
    assert len(model.recommend(histories=fresh)) == len(model.recommend(histories=[["i1"]])) == 10
    with pytest.raises(DataError, match="others' 2 values"):
        model.embed(fresh.with_columns(vector=pl.lit([1.0, 2.0, 3.0])))


def test_loops_duplicates_and_isolated_nodes(tmp_path):
    ends = {"source": {"type": "page", "column": "a"}, "target": {"type": "page", "column": "b"}}
    edges = {"links": {"path": pa.table({"a": [1, 1, 1, 2, 3], "b": [1, 2, 2, 3, 4]}), **ends}}
    nodes = {"page": {"path": pa.table({"id": [5]})}}
    job = {"output": tmp_path, "nodes": nodes, "edges": edges, "model": {"dim": 8}, "graph": {"partitions": 8}}
    model = sage.run(job, overrides={"train.epochs": 2}, quiet=True)
    assert sorted(ids(model.recommend([1]))) == [3, 4, 5]
    assert sorted(ids(model.recommend([5]))) == sorted(ids(model.similar([5]))) == [1, 2, 3, 4]


def test_predict(tmp_path):
    papers = paper_tables(np.random.default_rng(0), papers=240)
    model = sage.run(paper_job(papers, tmp_path / "out"), quiet=True)
    everyone = model.predict()
    assert everyone.column_names == ["id", "label", "score"] and ids(everyone) == list(range(240))
    assert np.mean(np.array(everyone["label"]) == np.array(papers["nodes"]["field"])) > 0.8
    pq.write_table(papers["nodes"].take([9, 3]), tmp_path / "some.parquet")
    for given in ([9, 3], tmp_path / "some.parquet", pa.table({"id": [9, 3]})):
        found = model.predict(given)
        assert ids(found) == [9, 3]
        assert found["score"].to_pylist() == pytest.approx(everyone["score"].take([9, 3]).to_pylist(), abs=1e-4)
    cites = pa.table({"from": [1000] * 8, "to": range(2, 50, 6)})
    new = model.predict(pa.table({"id": [1000], "vector": [2 * np.eye(12)[2]]}), edges=cites)
    assert (ids(new), new["label"].to_pylist()) == ([1000], ["punk"])
    assert ids(model.predict([1000], edges=cites)) == [1000]
    with pytest.raises(QueryError, match="Use predict"):
        model.recommend([1])


@pytest.mark.parametrize("rerank", [True, False])
def test_reasons_are_the_items_of_the_history_that_are_like_the_result(shop_model, shop, rerank):
    found = shop_model.recommend(histories=[[0, 6, 1, 7], []], k=40, reasons=True, rerank=rerank).to_pylist()
    assert {frozenset(row["reasons"]) <= {0, 6} for row in found[:40] if row["id"] % 6 == 0} == {True}
    assert {frozenset(row["reasons"]) <= {1, 7} for row in found[:40] if row["id"] % 6 == 1} == {True}
    assert [bool(row["reasons"]) for row in found] == [True] * 40 + [False] * 40
    own = set(shop["edges"]["item"].to_pylist()[28:42])
    assert all(
        row["reasons"] and set(row["reasons"]) <= own for row in shop_model.recommend([2], reasons=True).to_pylist()
    )


def test_a_query_can_override_exclude_seen(shop_model, shop):
    own = set(shop["edges"]["item"].to_pylist()[28:42])
    assert not own & set(shop_model.recommend([2], k=240)["id"].to_pylist())
    assert sorted(shop_model.recommend([2], k=240, exclude_seen=False)["id"].to_pylist()) == list(range(240))


@pytest.mark.parametrize("share", [1, 0.5, 0.15, 0.01])
def test_an_inverted_index_of_biased_vectors_probes_few_lists_and_fills_filtered_results(share):
    random = np.random.default_rng(0)
    directions = random.normal(size=(60, 24))[np.arange(12_000) % 60] + 0.3 * random.normal(size=(12_000, 24))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    vectors = np.column_stack([directions, 2 + random.exponential(0.5, 12_000)]).astype(np.float32)
    queries = np.column_stack([6 * directions[:400], np.ones(400)]).astype(np.float32)
    index = Index.build(vectors, queries[200:], "IVF64,Flat", 0, biased=True)
    assert int(index.about["effort"].partition("=")[2]) <= 13
    allowed = np.arange(12_000) % 60 < 60 * share if share == 0.5 else random.random(12_000) < share  # whole groups
    found, exact = (index.search(queries[:200], 10, Ragged.empty(200), allowed, it)[0] for it in (False, True))
    assert allowed[found].all() and found.min() >= 0
    assert np.mean([len(set(first) & set(second)) for first, second in zip(found, exact, strict=True)]) >= 9.8


def test_nanoseconds_are_shown_without_pandas():
    times = pa.chunked_array([[1_700_000_000_123_456_789, None]], pa.timestamp("ns"))
    assert python_values(times) == ["2023-11-14 22:13:20.123456789", None]
    time, text = times.type, "1970-01-01 00:00:00.000000007"
    nested = pa.struct({"all": pa.list_(time, 1), "by": pa.map_(pa.string(), time), "n": pa.int8()})
    values = pa.chunked_array([[{"all": [7], "by": [("a", 7)], "n": 7}, None]], nested)
    assert python_values(values) == [{"all": [text], "by": [("a", text)], "n": 7}, None]
