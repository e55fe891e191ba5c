"""Nothing of an erased node is left in any file, and it does not come back."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import sage
from sage.core.errors import QueryError, StoreError
from sage.query.published import open_graph
from sage.query.updates import erasure
from sage.store import versions
from tests.runs import edges_of, exported, on_disk
from tests.worlds import command, shop_job, shop_tables

USER, ITEM, LATER_USER, TITLE = "user-secret-7", "item-secret-5", "user-secret-late", "a telling title"


def named(numbers, kind):
    return [{"user7": USER, "item5": ITEM}.get(f"{kind}{it}", f"{kind}{it}") for it in numbers.to_pylist()]


def bought(user, *items):
    return pa.table(
        {"user": [user] * len(items), "item": items, "stars": [3.0] * len(items), "when": [1_800_000_000] * len(items)}
    )


def traces(folder, needles):
    """The files that hold any of these, with Parquet decompressed."""
    found = []
    for path in filter(lambda it: it.is_file(), folder.rglob("*")):
        content = str(pq.read_table(path).to_pydict()).encode() if path.suffix == ".parquet" else path.read_bytes()
        found += [path.relative_to(folder).as_posix()] * any(needle in content for needle in needles)
    return found


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Four versions: a run, an update, a compacted update, and a removal of a user that the first update added."""
    folder, tables = tmp_path_factory.mktemp("erasure"), shop_tables(np.random.default_rng(0), 60, 48, 8)
    for name, table in tables.items():
        columns = {it: named(table[it], it) for it in ("user", "item") if it in table.column_names}
        tables[name] = pa.table(table.to_pydict() | columns)
    tables["items"] = tables["items"].set_column(
        1, "title", [[TITLE if n == 5 else f"record {n % 9}" for n in range(48)]]
    )
    paths = on_disk(tables, folder)
    model = sage.run(shop_job(paths, folder / "out", model={"dim": 8}, train={"epochs": 3}), quiet=True)
    model.update(pa.concat_tables([bought(LATER_USER, "item1", ITEM), bought("kept", "item2", "item8")]))
    model.update(bought(USER, "item3"), compact=True)
    model.update(bought("kept", "item14", ITEM), remove={"user": [LATER_USER]})
    return folder / "out", paths


def test_erasure_leaves_no_trace_in_any_version_and_outlasts_rollbacks_updates_and_runs(history, tmp_path):
    output = shutil.copytree(history[0], tmp_path / "out")
    model, needles = sage.load(output), [it.encode() for it in (USER, ITEM, LATER_USER, TITLE)]
    needles += [
        exported(model, tmp_path / "before")[name][key].tobytes() for name, key in (("user", USER), ("item", ITEM))
    ]
    weights = model.published.network.tables["ids/item"]
    needles.append(weights.read(torch.tensor(model.published.live.find("item", [ITEM]))).numpy().tobytes())
    assert all(traces(output, [needle]) for needle in needles)
    edges = {key: count for key, count in edges_of(output).items() if not {USER, ITEM} & set(key)}
    (tmp_path / "users.csv").write_text(f"user\n{USER}\n{LATER_USER}\n")
    (tmp_path / "items.csv").write_text(f"item\n{ITEM}\n")

    done = command("erase", output, f"user={tmp_path}/users.csv", f"item={tmp_path}/items.csv")
    assert "Erased 2 user ids, of which 1 were in the live version." in done.stderr, done.stderr
    assert traces(output, needles) == [] and edges_of(output) == edges
    model = sage.load(output)
    assert [it["pruned"] for it in model.info()["versions"]] == [False] * 5
    for version in (3, 2, 1):
        model.rollback(version)
        assert len(model.recommend(["user1"], k=99, exclude_seen=False)) == 47
        assert len(model.published.catalogue("user").order) == 59 + (version > 1)
    summary = model.update(pa.concat_tables([bought(USER, "item1"), bought("new", ITEM, "item1")]))
    assert summary["dropped"] == {"bought": {"name an erased id": 2}}
    model = sage.run(shop_job(history[1], output, model={"dim": 8}, train={"epochs": 3}), quiet=True, force=True)
    assert model.info()["nodes"] == {"user": 60, "item": 47} and traces(output, needles) == []
    with pytest.raises(QueryError, match="no user with the id"):
        model.recommend([USER])


def test_an_interrupted_erasure_blocks_writers_until_it_is_run_again(history, tmp_path, monkeypatch):
    model = sage.load(output := shutil.copytree(history[0], tmp_path / "out"))
    for place, name in ((erasure, "commit"), (versions, "rewrite")):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(place, name, lambda *_: 1 / 0)
            model.erase({"user": [LATER_USER]})
        with pytest.raises(StoreError, match="was interrupted"):
            model.rollback(2)
    model.erase({"user": [LATER_USER]})
    assert traces(output, [LATER_USER.encode()]) == [] and model.rollback(2)["published"]


def test_an_erased_id_stays_out_whether_it_is_a_number_or_text(own_model, shop):
    own_model.erase({"user": ["7.0", "nobody"]})
    edges = shop["edges"].set_column(0, "user", [["x", *map(str, shop["edges"]["user"].to_pylist()[1:])]])
    job = shop_job(shop | {"edges": edges}, own_model.published.output.url)
    sage.run(job, until="ingest", quiet=True)
    graph = open_graph(own_model.published.output, versions.last_ingested(own_model.published.output))
    assert (
        graph.relations["bought"]["dropped"] == {"name an erased id": 14} and "7" not in graph.ids("user").to_pylist()
    )
