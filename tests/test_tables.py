"""Users' files, as people and programs save them."""

import gzip
from collections import Counter
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sage.core.errors import DataError, JobError, QueryError, SageError
from sage.core.files import Folder
from sage.core.sections import Edges, Nodes, as_source
from sage.tables import interning
from sage.tables.expressions import Condition
from sage.tables.ids import TEXT, IdIndex
from sage.tables.readers import concat_columns, read_all_edges, read_edges, read_nodes
from sage.tables.sources import Source

ENDS = {"source": {"type": "user", "column": "u"}, "target": {"type": "item", "column": "i"}}


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        pq.write_table(pa.table(content), path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def edges(path, **options):
    return read_all_edges(Source(as_source(path)), Edges(path=path, **ENDS, **options), set())


def pairs(path, **options):
    rows = edges(path, **options)
    return list(zip(rows.sources.to_pylist(), rows.targets.to_pylist(), strict=True))


def kept(path, *names):
    batches = read_nodes(Source(as_source(path)), Nodes(path=path, keep=list(names)), False)
    return concat_columns([pa.table(columns) for *_, columns in batches]).to_pydict()


@pytest.mark.parametrize(
    "text",
    [
        "u,i,w\n1,a,0.5\n2,b,1250\n",
        "\ufeffu,i,w\r\n1,a,0.5\r\n2,b,1250",
        "u,i,w\r1,a,0.5\r2,b,1250\r",
        "u;i;w\n1;a;0,5\n2;b;1.250\n",
        "sep=;\nu;i;w\n1;a;0,5\n2;b;1250\n",
        "u\ti\tw\n1\ta\t5e-1\n2\tb\t1250\n",
        'U , I , W\n1, a, 0.5\n2, b,"1,250"\n',
        "Sales report,,\n,,\nu,i,w\n1,a,0.5\n,,\n\n2,b,1250\n\n",
        "Made by,Ann\n\n\nu,i,w\n1,a,0.5\n2,b,1250\n",
        "u,i,w\n1,a,0.5\nu,i,w\n2,b,1250\n",
        ',u,i,w\n0,"1.0","a",0.5\n1,2.0,b,1250\n',
        "u,i,w,note\n1,a,0.5,'Til\n2,b,1250,rockin'\n",
        'u,i,w,note\n1,a,0.5,"two\nlines"\n2,b,1250,"a ""b"", c"\n',
        'u,i,w,note\n1,a,0.5,"as \\"Spark\\", writes"\n2,b,1250,\n',
    ],
)
def test_csv_layouts_read_alike(tmp_path, text):
    path = save(tmp_path / "e.csv", text)
    assert pairs(path) == [(1, "a"), (2, "b")]
    assert edges(path, weight="w").weights.tolist() == [0.5, 1250]


def test_quotes_may_first_appear_late(tmp_path):
    path = save(tmp_path / "e.csv", "u,i\n" + "1,a\n" * 30_000 + '2,"b, c"\n3,"a"\n')
    assert pairs(path)[-2:] == [(2, "b, c"), (3, "a")]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("u,i\n1,2\n3,4,5\n6,7\n", {}, "Line: 3.*same number of fields"),
        ('u,i\n1,"2\n3,4\n', {}, "unterminated quote"),
        ("u,i\n1,é\n".encode("cp1252"), {}, "UTF-8"),
        ("u,i\n1,2\n".encode("utf-16"), {}, "UTF-8"),
        ("", {}, "empty"),
        ("u,item\n1,2\n", {}, "no column 'i'.*u, item"),
        ("u,i,i\n1,2,3\n", {}, "two columns are called 'i'"),
        ("u,i,w\n1,2,3\n,,4\n", {}, "column 'u', row 1 .*missing_ids: skip"),
        ("u,i\n1,2\n3, \n", {}, "column 'i', row 1 .*missing"),
        ("u,i\n1,2\n3,1.23457E+15\n", {}, r"row 1 .*1.23457E\+15.*rounded"),
        ("u,i\n1,2\n3,1e+05\n", {}, r"row 1 .*1e\+05.*rounded"),
        ("u,i\n1,2\n3,9007199254740992.0\n", {}, "row 1 .*too large to be exact"),
        ("u,i,w\n1,2,1\n1,2,NaN\n", {"weight": "w"}, "column 'w', row 1 .*'NaN' must be finite"),
        ("u,i,w\n1,2,1\n1,2,-3\n", {"weight": "w"}, "row 1 .*'-3'.*at least 0"),
        ("u,i,w\n1,2,1\n1,2,lots\n", {"weight": "w"}, "row 1 .*'lots' is not a number"),
        ('u,i,w\n1,2,"1,234"\n', {"weight": "w"}, "decimals or thousands"),
        ("u,i,t\n1,2,01/02/2024\n", {"time": "t"}, "day first or month first.*time_format"),
        ("u,i,t\n1,2,15-01-24\n", {"time": "t"}, "'15-01-24'.*time_format"),
        ("u,i,t\n1,2,5\n1,2,6\n1,2,soon\n", {"time": "t"}, "row 2 .*'soon'"),
        ("u,i,w\n1,2,5\n1,2,6\n1,2,?\n", {"where": "w > 5"}, r"'w' is text because it holds '\?'"),
        ("u,i,t\n1,2,01/02/2024\n", {"where": "t > '2024-01-15'"}, "unclear dates such as '01/02/2024'"),
        ({"u": [1, None], "i": [1, 2]}, {}, "column 'u', row 1 .*missing"),
        ({"u": [1, 2.5], "i": [1, 2]}, {}, "row 1 .*2.5 is a float"),
        ({"u": [2.0**53], "i": [1]}, {}, "too large to be exact"),
        ({"u": [True], "i": [1]}, {}, "holds bool"),
        ({"u": [1], "i": [1], "w": [np.nan]}, {"weight": "w"}, "nan must be finite"),
        (b"PAR1 cut short", {}, "cannot be read"),
    ],
)
def test_bad_files_name_the_place_and_the_cause(tmp_path, content, options, message):
    path = save(tmp_path / "edges", content)
    with pytest.raises(SageError, match=message) as error:
        edges(path, **options)
    assert str(error.value).startswith(str(path))


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (["007", "7"], ["007", "7"]),
        (["NA", "null", "7"], ["NA", "null", "7"]),
        (["9007199254740993", "-4", "0"], [2**53 + 1, -4, 0]),
        (["18446744073709551615"], ["18446744073709551615"]),
        (["7.0", "8.0"], [7, 8]),
    ],
)
def test_csv_ids_are_kept_as_written(tmp_path, written, read):
    path = save(tmp_path / "e.csv", "u,i\n" + "".join(f"1,{it}\n" for it in written))
    assert edges(path).targets.to_pylist() == read


@pytest.mark.parametrize(
    ("written", "options"),
    [
        ("2024-01-15 10:30:00", {}),
        ("2024-01-15T12:30:00+02:00", {}),
        ("2024/01/15 10:30", {}),
        ("15/01/2024 10:30:00", {}),
        ("1/15/24 10:30 AM", {}),
        ("15.01.2024 10:30", {}),
        ("15 Jan 2024 10:30:00", {}),
        ("1705314600", {}),
        ("202401151030", {"time_format": "%Y%m%d%H%M"}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_times_become_unix_seconds(tmp_path, written, options):
    path = save(tmp_path / "e.csv", f"u,i,t\n1,2,{written}\n")
    assert edges(path, time="t", **options).times.tolist() == [1705314600]


def test_an_id_that_looks_missing_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="row 1 .*'NA' is read as an id"):
        assert pairs(save(tmp_path / "e.csv", "u,i\n1,2\n1,NA\n")) == [(1, "2"), (1, "NA")]


def test_typed_times_and_nanoseconds(tmp_path):
    for value in (datetime(2024, 1, 15), datetime(2024, 1, 15, tzinfo=UTC), date(2024, 1, 15), "2024-01-15"):
        assert edges(pa.table({"u": [1], "i": [2], "t": [value]}), time="t").times.tolist() == [1705276800]
    path = save(tmp_path / "e.csv", "u,i,t\n1,2,1705314600000000000\n")
    assert edges(path, time="t").times.tolist() == [1705314600e9]


def test_folders_as_spark_writes_them(tmp_path):
    save(tmp_path / "_day=1/kind=buy/part-0.snappy.parquet", {"u": [1], "i": [10]})
    save(tmp_path / "_day=1/kind=buy/part-1.parquet", {"u": pa.nulls(0), "i": pa.nulls(0)})
    save(tmp_path / "_day=1/kind=buy/part-2.parquet", {})
    save(tmp_path / "_day=2/kind=buy/licenses.csv.gz", gzip.compress(b"i,u\n20,2\n"))
    save(tmp_path / "_day=2/kind=view/part-0", {"u": [3.0], "i": pa.array([30], pa.int16())})
    save(tmp_path / "_day=2/kind=view/part-1.csv", "\n")
    for marker in ("_SUCCESS", ".part-0.crc", "README.md", "_temporary/0/part-0.parquet"):
        save(tmp_path / marker, "not data")
    assert pairs(tmp_path) == pairs(tmp_path / "*") == [(1, 10), (2, 20), (3, 30)]
    assert pairs(tmp_path, where="kind = 'buy' and _day >= 2") == [(2, 20)]
    assert pairs(tmp_path / "**/*.gz") == [(2, 20)]
    save(tmp_path / "more.xlsx", "PK")
    with pytest.warns(UserWarning, match="more.xlsx .* is not read"):
        assert len(pairs(tmp_path)) == 3
    save(tmp_path / "_delta_log/0.json", "{}")
    with pytest.raises(DataError, match="Delta table"):
        pairs(tmp_path)


def test_a_file_must_fit_its_folder(tmp_path):
    save(tmp_path / "a.parquet", {"u": [1], "i": [2]})
    save(tmp_path / "b.parquet", {"u": [1], "i": ["x"]})
    with pytest.raises(DataError, match=r"b.parquet: column 'i' holds text.*a.parquet.*one schema"):
        pairs(tmp_path)


def test_odd_paths_and_urls(tmp_path):
    assert pairs(save(tmp_path / "données [1]" / "e [2].CSV", "u,i\n1,2\n")) == [(1, 2)]
    Folder("memory://tables/day=3").write_text("e.csv", "u,i\n1,2\n")
    assert pairs("memory://tables", where="day = 3") == pairs("memory://tables/*/*.csv") == [(1, 2)]
    for missing in (tmp_path / "no.csv", tmp_path / "*.parquet", "memory://nothing"):
        with pytest.raises(DataError, match="no Parquet or CSV file"):
            pairs(missing)


def test_rows_left_out_are_counted_and_errors_keep_their_row(tmp_path):
    path = save(tmp_path / "e.csv", "u,i,w,k\n1,1,1,a\n2,2,x,b\n3,,1,a\n4,4,0,a\n5,5,2,a\n")
    dropped, relation = Counter(), Edges(path=path, **ENDS, weight="w", where="k = 'a'", missing_ids="skip")
    (rows,) = read_edges(Source(str(path)), relation, set(), dropped)
    assert rows.sources.to_pylist() == [1, 5]
    assert dropped == {"fail `where`": 1, "have no i": 1, "have weight 0": 1}
    with pytest.raises(DataError, match=r"row 2 .*missing"):
        edges(path, where="k = 'a'")


def test_kept_columns_get_their_natural_types(tmp_path):
    text = "id,n,x,code,on,day,name\n1,5,1.5,007,TRUE,25/04/2001, Ann \n2,NA,,12,false,1/2/2003,NA\n"
    assert kept(save(tmp_path / "n.csv", text), "n", "x", "code", "on", "day", "name") == {
        "n": [5, None],
        "x": [1.5, None],
        "code": ["007", "12"],
        "on": [True, False],
        "day": [datetime(2001, 4, 25), datetime(2003, 2, 1)],
        "name": ["Ann", "NA"],
    }


def test_a_later_file_is_not_forced_into_the_first_ones_types(tmp_path):
    save(tmp_path / "a.csv", "id,size,on,zip,u,i\n1,42,true,7,1,1\n")
    save(tmp_path / "b.csv", "id,size,on,zip,u,i\n2,XL,maybe,007,2,2\n")
    found = kept(tmp_path, "size", "on", "zip")
    assert found == {"size": ["42", "XL"], "on": ["true", "maybe"], "zip": ["7", "007"]}
    assert pairs(tmp_path, where="size = 'XL'") == [(2, 2)]


def test_pandas_and_polars_tables():
    columns = {"u": ["a", "b", "c"], "i": ["x", "y", "x"], "w": [1, 0, 2]}
    tables = [
        pd.DataFrame(columns).astype({"i": "category"}),
        pd.DataFrame(columns).set_index("u"),
        pl.DataFrame(columns).cast({"i": pl.Categorical}),
    ]
    for table in tables:
        assert pairs(table, weight="w", where="i <> 'z'") == [("a", "x"), ("c", "x")]
    nested = {"tags": [["a", "b"]], "about": [{"name": "a"}]}
    table = pl.DataFrame({"id": [1], **nested}).cast({"tags": pl.List(pl.Categorical)})
    assert kept(table, *nested) == nested


def test_text_ids_with_equal_hashes_stay_apart(monkeypatch):
    monkeypatch.setattr(interning, "hash_text", lambda ids: np.array([len(it) for it in ids.to_pylist()]))
    interner = interning.Interner(as_text=True)
    for words in (["a", "b", "cc", "a", "dd"], ["dd", "e", "b", "fff", "cc"]):
        codes = interner.encode(pa.array(words, TEXT))
        assert interner.ids.take(codes).to_pylist() == words
    assert len(interner) == 6


def test_finding_ids():
    numbers, words = IdIndex.of(pa.array([2**53 + 1, 7, 2**53])), IdIndex.of(pa.array(["007", "7", "None"], TEXT))
    assert numbers.find([7, "7", 7.0, "007", 7.5, None, 2**53 + 1, 2**70]).tolist() == [1, 1, 1, -1, -1, -1, 0, -1]
    assert numbers.find(pa.array([2**53 + 1, None])).tolist() == [0, -1]
    for copies in (1, 5):
        assert words.find([7, 7.0, "007", "07", None] * copies).tolist() == [1, 1, 0, -1, -1] * copies


@pytest.mark.parametrize(
    "text",
    [
        "n in (select n from read_csv('{}'))",
        "exists (from '{}')",
        "n = 1 from '{}'",
        "true; copy (select 1) to '{}'",
        "length(read_text('{}')) > 0",
        "getenv('HOME') = ''",
        "n +",
        "n + 1",
    ],
)
def test_where_is_only_a_condition(tmp_path, text):
    path = save(tmp_path / "other.csv", "n\n1\n")
    with pytest.raises(QueryError, match="where"):
        Condition(text.format(path), QueryError).holds(pa.table({"n": [1]}))
    assert path.read_text() == "n\n1\n"


def test_where():
    table = pa.table({"year": [1999, 2010, None], "the genre": ["Drama", "Jazz", "Drama"], "tags": [["a"], [], None]})
    for text, expected in {
        "year >= 2010": [False, True, False],
        "\"the genre\" like 'Dr%' and year is null": [False, False, True],
        "YEAR in (1999, 2000) or year between 2009 and 2011": [True, True, False],
        "list_contains(tags, 'a')": [True, False, False],
    }.items():
        assert Condition(text, JobError).holds(table).tolist() == expected
    with pytest.raises(JobError, match="Did you mean 'year'"):
        Condition("yaer > 1", JobError).holds(table)
