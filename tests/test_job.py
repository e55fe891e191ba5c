"""Job files and overrides."""

import pytest

from sage.core.errors import JobError
from sage.core.files import redact
from sage.core.jobfile import load_job, parse_overrides

JOB = """\
output: runs/a
edges:
  rated:
    path: ratings.csv
    source: {type: user, column: u}
    target: {type: item, column: i}
"""


def test_paths_start_at_the_file_and_overrides_at_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/job.yaml").write_bytes(f"\ufeff{JOB}model: pinsage\n".replace("\n", "\r\n").encode())
    monkeypatch.chdir(tmp_path)
    changes = ["output=b", "train.learning_rate=1e-3", "model.fanouts=[3,2]", "edges.rated.where=k = 'a'"]
    job = load_job("jobs/job.yaml", parse_overrides(changes))
    assert (job.output, job.edges["rated"].path) == (str(tmp_path / "b"), str(tmp_path / "jobs/ratings.csv"))
    assert (job.train.learning_rate, job.model.name, job.model.fanouts) == (0.001, "pinsage", [3, 2])
    assert job.edges["rated"].where == "k = 'a'"
    assert load_job(job) == job
    assert parse_overrides(["time_format=%d/%m/%Y", "path=*.csv"]) == {"time_format": "%d/%m/%Y", "path": "*.csv"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB + "trian: {}", "unknown key 'trian'. Did you mean 'train'"),
        (JOB + "train: {epoch: 3}", "train: unknown key 'epoch'. Did you mean 'epochs'"),
        (JOB + "train: {epochs: -1}", "train.epochs: .*greater than 0.*found -1"),
        (JOB + "    time: 2024", "edges.rated.time: .*found 2024.*quotes"),
        (JOB + "    time: 2024-13-45", "Fix the YAML"),
        (JOB + "output: b", "line 7: 'output' is given twice"),
        (JOB + "train: [", "line 7.*Fix the YAML"),
        (JOB + "predict: rates", "Did you mean 'rated'"),
        (JOB + "nodes: {item: {path: a, features: {x: txt}}}", "nodes.item.features.x.*'text'.*found 'txt'"),
        (JOB + "seed: !!python/object/apply:os.getpid []", "Fix the YAML"),
        ("output: a", "edges: this key is required"),
        ("u,i\n1,2\n", "not a job file.*--edges"),
    ],
)
def test_mistakes_name_the_file_and_the_key(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(JobError, match=f"job.yaml.*{message}"):
        load_job(tmp_path / "job.yaml")


def test_messages_hold_no_secrets():
    assert redact("s3://key:secret@bucket/a and https://host/b?signature=1") == "s3://bucket/a and https://host/b"
