"""The `sage` command, called in this process."""

import json
import shlex
import shutil
import sys
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import sage
from sage.cli import main
from sage.cli.display import print_table
from tests.worlds import paper_job, paper_tables

DRAFT = "run --edges edges.csv --source user --target item --time when --weight stars --items items.csv --output new"


@pytest.fixture
def cli(shop, shop_model, tmp_path, monkeypatch, capsys):
    """Runs a line in a folder that holds the shop's files, and its model as `out`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copytree(shop_model.job.output, "out")
    for name, table in shop.items():
        pyarrow.csv.write_csv(table, f"{name}.csv")

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["sage", *shlex.split(line)])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    return run


def test_flags_mean_what_the_python_options_do(cli, shop_model, tmp_path):
    (tmp_path / "only.csv").write_text("item\n" + "\n".join(map(str, range(50))))
    (tmp_path / "h.csv").write_text("user,item\nann,1\nann,7\nbob,2\n")
    flags = "-k 4 --where 'year >= 1990' --exclude 13 --exclude 19 --only only.csv --exact --no-rerank"
    options = {"k": 4, "where": "year >= 1990", "exclude": [13, 19], "only": range(50), "exact": True, "rerank": False}
    for line, expected in {
        "recommend out --for 1 2": shop_model.recommend([1, 2]),
        f"recommend out --for 1 --for 2 {flags}": shop_model.recommend([1, 2], **options),
        "recommend out --history 1 --history 7": shop_model.recommend(histories=[[1, 7]]),
        "recommend out --histories h.csv": shop_model.recommend(histories="h.csv"),
        "recommend out --histories bought=h.csv": shop_model.recommend(histories="h.csv"),
        f"similar out 1 2 {flags}": shop_model.similar([1, 2], **options),
    }.items():
        assert json.loads(cli(f"{line} --json").out) == expected.to_pylist()


def test_files_and_tables(cli, shop_model, tmp_path):
    expected = shop_model.recommend(all=True, k=2)
    for name in ("r.parquet", "new/r.csv", "r.json"):
        assert cli(f"recommend out --all -k 2 --to {name}").out == ""
    assert pq.read_table("r.parquet").to_pylist() == json.loads((tmp_path / "r.json").read_text())
    assert pyarrow.csv.read_csv("new/r.csv")["id"].equals(expected["id"])
    assert pq.read_table("r.parquet").to_pylist() == expected.to_pylist()
    header, first, _ = cli("recommend out --for 0 -k 2").out.splitlines()
    assert header.split() == expected.column_names and expected["title"][0].as_py() in first
    assert cli("similar out 1 --where 'year < 0' --json").out == "[]\n"
    assert json.loads(cli("info out --json").out)["nodes"] == {"user": 300, "item": 240}
    assert "300 user, 240 item" in cli("info out").out
    cli("export out --to vectors --space candidate")
    assert len(pq.read_table("vectors/item")) == 240
    (tmp_path / "new.csv").write_text("item,genre\n1000,jazz\n")
    (tmp_path / "more.csv").write_text("user,item\n500,1000\n500,6\n")
    assert "2 item, 1 user" in cli("embed out --edges more.csv --nodes item=new.csv --to fresh").err
    assert pq.read_table("fresh/item")["id"].to_pylist() == [1000, 6]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("recommend out --for 9999", ["'9999'", "history"]),
        ("recommend out", ["--for", "--all"]),
        ("recommend out --for 1 --exclude 2 3", ["'3'", "before each id"]),
        ("recommend out --for 1 --to r.xlsx", ["r.xlsx", ".parquet"]),
        ("recommend out --for 1 --to edges.csv/r.csv", ["edges.csv"]),
        ("recommend out --for 1 --only none.csv", ["none.csv", "Check the path"]),
        ("recommend out --histories items.csv", ["items.csv", "no column 'user'"]),
        ("recommend nowhere --for 1", ["nowhere", "no published model"]),
        ("similar out 1 --where 'yaer > 1'", ["'yaer'", "Did you mean 'year'"]),
        ("similar out 1 --type film", ["'film'", "user, item"]),
        ("embed out --nodes items.csv --to v", ["TYPE=FILE"]),
        ("info nothing://out", ["nothing://out", "scheme"]),
        ("run", ["--edges is missing"]),
        ("run none.yaml", ["none.yaml", "cannot read"]),
        ("run --edges none.csv --source a --target b --output out", ["none.csv", "Check the path"]),
        ("run --edges edges.csv --source usr --target item --output out", ["edges.csv", "Did you mean 'user'"]),
        ("run --edges bad.csv --source u --target i --weight w --output out", ["bad.csv", "row 1", "'NaN'", "Fix"]),
        (
            "run --edges bad.csv --source u --target gap --output out --set edges.interacted.missing_ids=error",
            ["bad.csv", "'gap', row 0", "missing_ids"],
        ),
        (f"{DRAFT} --set train.epoch=1", ["'epoch'", "Did you mean 'epochs'"]),
        (f"{DRAFT} --set model.name=graphsag", ["graphsag", "Did you mean 'graphsage'"]),
        (f"{DRAFT} --until index", ["'index'", "ingest, train"]),
    ],
)
def test_a_mistake_gives_one_message_and_spares_the_model(cli, shop_model, tmp_path, line, words):
    (tmp_path / "bad.csv").write_text("u,i,w,gap\n1,1,1,\n1,2,NaN,1\n")
    printed = cli(line, status=2)
    assert printed.out == "" and printed.err.count("Error: ") == 1
    assert all(word in printed.err.splitlines()[-1] for word in words), printed.err
    assert sage.load("out").recommend([1]).equals(shop_model.recommend([1]))


def test_drafting_stages_and_skipping(cli, tmp_path):
    drafted = cli(f"{DRAFT} --until ingest --set model.dim=8 train.epochs=2")
    assert "item.genre: category" in drafted.err and not (tmp_path / "new/weights").exists()
    assert "Skipping ingest" in cli("run new/job.yaml --until train").err
    assert "no published model" in cli("info new", status=2).err
    published = cli("run new/job.yaml")
    assert "Skipping training" in published.err and "Published version 1" in published.err and published.out == ""
    assert "up to date" in cli("run new/job.yaml").err
    with open("edges.csv", "a") as file:
        file.write("1000,1,5,1700000000\n")
    assert "301 user" in cli("run new/job.yaml --until ingest").err
    assert sage.load("new").info()["nodes"]["user"] == 300


def test_a_model_that_loses_to_popularity_needs_force(cli):
    random = np.random.default_rng(0)
    edges = {"u": np.repeat(np.arange(300), 8), "i": (400 * random.random(2400) ** 5).astype(int)}
    pq.write_table(pa.table(edges), "hits.parquet")
    untrained = "model.name=graphsage model.dim=8 train.steps=1"
    line = f"run --edges hits.parquet --source u --target i --output out --set {untrained}"
    assert "--force" in cli(line, status=2).err
    assert sage.load("out").version == 1
    cli(f"{line} --force")
    assert sage.load("out").version == 2


def test_predict(cli, tmp_path):
    papers = paper_tables(np.random.default_rng(0), papers=60)
    model = sage.run(paper_job(papers, "papers", train={"epochs": 2}), quiet=True)
    cli("predict papers --to labels.parquet")
    assert pq.read_table("labels.parquet").equals(model.predict())
    (tmp_path / "some.csv").write_text("id\n9\n3\n")
    found = json.loads(cli("predict papers some.csv --json").out)
    assert [row["label"] for row in found] == model.predict([9, 3])["label"].to_pylist()
    assert "graphsage, for classify-nodes" in cli("info papers").out


def test_users_text_cannot_drive_the_terminal(capsys):
    print_table({"query": ["q" * 80], "title": ["[bold]a\x1b[2J\nb"]})
    assert capsys.readouterr().out.splitlines()[1] == "q" * 80 + "  [bold]a [2J b"


def test_a_drafted_job_counts_odd_rows_and_says_so(cli, tmp_path):
    rows = [
        "1.0,a,2,2024-01-01",
        ",a,1,2024-01-02",
        ",b,1,2024-01-02",
        "2.0,b,-1,2024-01-03",
        *["2.0,a,1,2024-01-04"] * 3,
    ]
    (tmp_path / "odd.csv").write_text("\n".join(["u,i,n,t", *rows]))
    said = cli("run --edges odd.csv --source u --target i --weight n --time t --output odd --until ingest").err
    assert "2 user nodes, 1 item nodes, 4 interacted edges" in said and "2 rows that have no u." in said
    assert (
        "1 rows that have a negative n." in said
        and "parallel edges: 2 rows with an earlier row's ends and time" in said
    )
