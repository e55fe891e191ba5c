"""One contract for every trainable model: it runs, resumes, exports and answers. Tasks also train on two workers."""

import importlib
import pkgutil
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest

import sage
from sage.cluster.executor import RayExecutor
from sage.core.jobfile import load_job
from sage.core.progress import Reporter
from sage.pipeline import Run
from tests import cases
from tests.runs import assert_same_weights, interrupted, vectors_of

CASES = {
    f"{module.name}: {name}": case
    for module in pkgutil.iter_modules(cases.__path__)
    for name, case in importlib.import_module(f"tests.cases.{module.name}").CASES.items()
}
STOPPED_AFTER = 5


@pytest.mark.parametrize("name", CASES)
def test_run_resume_export_and_predict(name, tmp_path, capsys):
    case = CASES[name]
    job = case.job(tmp_path)
    model = sage.run(job, output=tmp_path / "whole", quiet=True)
    answers = case.check(model, tmp_path)
    assert "<h1>" in (tmp_path / "whole/report.html").read_text()

    broken = {"output": tmp_path / "broken", "overrides": {"train.checkpoint_every": STOPPED_AFTER - 1}}
    interrupted(job, STOPPED_AFTER, **broken)
    resumed = sage.run(job, **broken | {"overrides": {}})
    assert f"Resuming from the checkpoint at step {STOPPED_AFTER - 1}." in capsys.readouterr().err
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")
    assert case.check(resumed, tmp_path) == answers

    if case.vectors:
        model.export(tmp_path / "exported")
        for folder in filter(lambda path: path.is_dir(), (tmp_path / "exported").iterdir()):
            lengths = np.linalg.norm(vectors_of(table := pq.read_table(folder)), axis=1)
            assert len(table) == len(table["id"].unique()) == model.info()["nodes"][folder.name]
            assert lengths.any() and lengths[lengths > 0] == pytest.approx(1, abs=1e-3)


def fit_all(fittings, reporter):
    for fitting in fittings:
        fitting(reporter)


@pytest.fixture(scope="module")
def trained_on_workers(request, tmp_path_factory):
    """The jobs of the selected cases, trained by one group of Ray workers, since starting one takes 15 seconds."""
    pytest.importorskip("ray")
    names = [it.callspec.params["name"] for it in request.session.items if it.originalname == "test_two_workers"]
    jobs, fittings, reporter = {}, [], Reporter(quiet=True)
    for name in names:
        folder = tmp_path_factory.mktemp("workers")
        changes = {"output": folder / "out", "train.workers": 2, "train.precision": "fp32"}
        jobs[name] = load_job(CASES[name].job(folder), changes)
        run = Run(jobs[name], reporter)
        fittings.append(run._fitting(run.ingest()))
    with RayExecutor(run.job, reporter) as executor:
        executor.train(partial(fit_all, fittings))
    return jobs


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.workers])
def test_two_workers(name, trained_on_workers, tmp_path, capsys):
    case, job = CASES[name], trained_on_workers[name]
    model = sage.run(job)
    assert "Skipping training" in capsys.readouterr().err
    assert model.report["training"]["train"]["workers"] == 2
    case.check(model, tmp_path)
    if case.tolerance is not None:
        sage.run(job, output=tmp_path / "one", overrides={"train.workers": 1}, quiet=True)
        assert_same_weights(job.output, tmp_path / "one", case.tolerance)
