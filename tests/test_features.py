"""What each kind of feature becomes, with values that are missing or new."""

import numpy as np
import pyarrow as pa
import pytest

from sage.core.errors import DataError
from sage.core.sections import Nodes, as_source
from sage.tables import pretrained
from sage.tables.drafting import draft_job
from sage.tables.readers import read_nodes
from sage.tables.sources import Source
from sage.tables.transforms import Transforms


@pytest.fixture
def column(tmp_path):
    """Reads a feature's values from a table or, if they are one string, from the lines of a CSV file."""

    def read(feature, values):
        if isinstance(values, str):
            path = tmp_path / "nodes.csv"
            path.write_text("id\tx\n" + "".join(f"{n}\t{it}\n" for n, it in enumerate(values.split("\n"))))
        else:
            path = pa.table({"id": range(len(values)), "x": values})
        nodes = Nodes(path=path, features={"x": feature})
        ((_, _, columns),) = read_nodes(Source(as_source(path)), nodes, False)
        return nodes.features, pa.table(columns)

    return read


def bags(rows):
    return [set(part.tolist()) for part in np.split(rows.tokens, rows.offsets[1:-1])]


@pytest.mark.parametrize("values", [[1.0, 3.0, None, np.nan], "1\n3\n\nNA"])
def test_numbers_are_standardised_and_flagged(column, values):
    features, table = column("number", values)
    fitted = Transforms.fit(features, table)
    assert fitted.apply(table).dense.tolist() == [[-1, 1], [1, 1], [0, 0], [0, 0]]
    assert fitted.apply(column("number", [4, 10**9])[1]).dense.tolist() == [[2, 1], [5, 1]]


@pytest.mark.parametrize("values", [[[1, 2], None, [3, 4.5]], "[1, 2]\n\n[3, 4.5]", "1 2\nNA\n[3.  4.5]"])
def test_vectors(column, values):
    features, table = column("vector", values)
    assert Transforms.fit(features, table).apply(table).dense.tolist() == [[1, 2], [0, 0], [3, 4.5]]


def test_new_and_missing_categories_add_nothing(column):
    fitted = Transforms.fit(*column("category", "True\nTrue\n1.50\n1.50\nNA\nNA\nrare"))
    flag, number, country, *others = bags(fitted.apply(column("category", "True\n1.50\nNA\nrare\nnew\n")[1]))
    assert len(flag | number | country) == 3 and others == [set()] * 3
    for alone, expected in (("True", flag), ([True], flag), ("1.50", number), ("NA", country), ([np.nan], set())):
        assert bags(fitted.apply(column("category", alone)[1])) == [expected]


def test_tags_mean_the_same_however_they_are_spelled(column):
    fitted = Transforms.fit(*column("tags", [["a", "b, c"], ["a", "b, c"], ["1", "2"], ["1", "2"]]))
    words, numbers = bags(fitted.apply(column("tags", [["a", "b, c"], ["1", "2"]])[1]))
    assert len(words) == len(numbers) == 2
    spelled = ["a|b, c", "b, c | a|new", "['a', 'b, c']", '["a","b, c"]', "['a' 'b, c']", "[1, 2]", "[]", None]
    assert bags(fitted.apply(column("tags", spelled)[1])) == [words] * 5 + [numbers, set(), set()]


def test_text_is_words_and_pairs_of_words(column):
    fitted = Transforms.fit(*column("text", ["Café noir", "café noir!", "thé"]))
    rows = fitted.apply(column("text", ["CAFE\u0301, noir", "noir café", "eau", None])[1])
    assert list(map(len, bags(rows))) == [3, 2, 0, 0]
    assert rows.weights[:3] == pytest.approx([3**-0.5] * 3)


@pytest.mark.parametrize("kind", ["number", "category", "tags", "vector", "text"])
def test_a_column_with_no_values(column, kind):
    for values in ([None, None], "\n"):
        features, table = column(kind, values)
        assert not Transforms.fit(features, table).apply(table).present.any()


@pytest.mark.parametrize(
    ("kind", "values", "message"),
    [
        ("number", [1, np.inf], "row 1 .*inf is not finite"),
        ("number", "1\n$5", r"row 1 .*'\$5' is not a number"),
        ("vector", [[1, 2], [3]], r"row 1 .*\[3\].*2 values"),
        ("vector", [[1, 2], [3, np.nan]], "row 1 .*not finite"),
        ("vector", ["a b"], "not a vector"),
        ("text", [{"a": 1}], "holds struct"),
    ],
)
def test_bad_features(column, kind, values, message):
    with pytest.raises(DataError, match=f"column 'x'.*{message}"):
        column(kind, values)


def test_a_pretrained_encoder_gives_dense_columns(column, monkeypatch):
    class Lengths:
        def encode(self, texts, **_):
            return np.array([[len(text), 1] for text in texts])

    monkeypatch.setattr(pretrained, "_encoder", lambda name: Lengths())
    features, table = column({"kind": "text", "encoder": "lengths"}, ["abc", None, "a", "abc"])
    assert Transforms.fit(features, table).apply(table).dense.tolist() == [[3, 1], [0, 0], [1, 1], [3, 1]]


def test_drafting_infers_each_kind(tmp_path):
    (tmp_path / "e.csv").write_text("u,film\n1,2\n")
    lines = [f"{n};x{n};Film no {n};{'ab'[n % 2]}|c;{1990 + n};{'xy'[n % 2]};[0.5, {n}];{n};3" for n in range(20)]
    (tmp_path / "i.csv").write_text("\n".join(["Film;_id;title;genres;year;kind;v;imdbId;score", *lines]))
    job, notes = draft_job(str(tmp_path / "e.csv"), "u", "film", None, None, str(tmp_path / "i.csv"))
    item = job["nodes"]["item"]
    assert (item["id"], item["keep"]) == ("Film", ["title", "genres", "year", "kind", "imdbId"])
    assert item["features"] == {
        "title": "text",
        "genres": {"kind": "tags", "separator": "|"},
        "year": "number",
        "kind": "category",
        "v": "vector",
        "score": "number",
    }
    assert "item.imdbId: not a feature, shown in results" in notes
