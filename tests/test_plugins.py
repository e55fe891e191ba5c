"""Users' own models and samplers."""

import shutil
import subprocess
import sys

import pytest

import sage
from sage.core.errors import JobError
from tests import own_classes
from tests.runs import job_file, on_disk, same_group
from tests.worlds import shop_job

QUICK = {"steps": 60, "batch_size": 128, "negatives": 64, "learning_rate": 0.005, "threads": 1}


@pytest.mark.parametrize("name", ["sage", "graphsage"])
def test_all_three_samplers_can_be_replaced(name, shop, tmp_path):
    classes = {"traverse": "Unweighted", "neighbours": "AtMostFour", "negatives": "Everything"}
    samplers = {role: f"tests.own_classes:{it}" for role, it in classes.items()}
    own_classes.CALLED.clear()
    job = shop_job(shop, tmp_path, model={"name": name, "dim": 16, "hidden": 16}, train=QUICK, samplers=samplers)
    assert same_group(sage.run(job, quiet=True).recommend(range(120), k=5, rerank=False)) > 0.65
    assert classes.keys() == own_classes.CALLED


def test_a_model_beside_the_job_file_is_found_and_editing_it_retrains(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    module = shutil.copy(own_classes.__file__, tmp_path / "beside_the_job.py")
    options = {"name": "beside_the_job:Plain", "dim": 16, "hidden": 16}
    job = job_file(shop_job(on_disk(shop, tmp_path), "out", model=options, train=QUICK), tmp_path)
    model = sage.run(job, quiet=True)
    assert same_group(model.recommend(histories=[[it, it + 6, it + 12] for it in range(6)], rerank=False)) > 0.65
    assert sage.run(job, quiet=True).version == 1
    module.write_text(module.read_text() + "\nEDITED = True\n")
    assert sage.run(job, quiet=True).version == 2


@pytest.mark.parametrize(
    ("key", "name", "words"),
    [
        ("model.name", "absent_module:Model", "beside the job file"),
        ("model.name", "tests.own_classes:Absent", "cannot load"),
        ("model.name", "tests.own_classes:Everything", "must subclass sage.Encoder"),
        ("samplers.negatives", "tests.own_classes:Plain", "samplers.negatives"),
        ("samplers.neighbours", "tests.own_classes:Everything", "samplers.neighbours"),
    ],
)
def test_a_class_that_will_not_do_is_named(key, name, words, shop, tmp_path):
    with pytest.raises(JobError, match=words):
        sage.run(shop_job(shop, tmp_path), overrides={key: name}, quiet=True)


def test_a_users_class_gets_pyarrow_with_pandas_even_under_a_command():
    script = (
        "from sage.cli.startup import spare_pandas; from sage.core.plugins import load_class; spare_pandas();"
        "load_class('fractions:Fraction', {}, 'model.name'); import pandas, pyarrow;"
        "print(pyarrow.array(pandas.Series([1.0, None])).to_pylist())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[1.0, None]\n"
