"""Outputs that earlier releases stored. Each archive has two small models and the answers that they gave then."""

import json
import tarfile
from pathlib import Path

import pyarrow as pa
import pytest

import sage


@pytest.mark.parametrize("archive", sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda path: path.name)
def test_an_old_output_answers_as_it_did_and_can_be_changed(archive, tmp_path):
    with tarfile.open(archive) as file:
        file.extractall(tmp_path, filter="data")
    shop, papers = sage.load(tmp_path / "shop"), sage.load(tmp_path / "papers")
    found = {
        "recommend": shop.recommend([1, 2], k=3),
        "history": shop.recommend(histories=[[1, 7]], k=3),
        "similar": shop.similar([3], k=3, where="year > 1990"),
        "predict": papers.predict([1, 2, 3]),
    }
    for name, expected in json.loads((tmp_path / "answers.json").read_text()).items():
        assert found[name].to_pydict() == expected | {"score": pytest.approx(expected["score"], abs=1e-3)}, name
    shop.update(pa.table({"user": [99], "item": [1], "stars": [1], "when": [1_800_000_000]}))
    shop.erase({"user": [2]})
    papers.update(remove={"paper": [1]}, compact=True)
    assert len(shop.recommend([99, 1], k=3)) == 6 and papers.info()["nodes"] == {"paper": 59}
