"""The wheel, installed away from the checkout, and the deployment files."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from tests.runs import same_group

ROOT = Path(__file__).parent.parent


def test_the_wheel_runs_the_main_job(shop, tmp_path):
    def run(*line):
        settings = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        result = subprocess.run(line, cwd=tmp_path, env=settings, capture_output=True, text=True, timeout=900)
        assert result.returncode == 0, result.stderr
        return result.stdout

    venv.create(tmp_path / "env", symlinks=True)
    packages, python = next(tmp_path.glob("env/lib/*/site-packages")), tmp_path / "env/bin/python"
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *tmp_path.glob("*.whl"))
    # This lends the dependencies, but not the link to the checkout, which is itself a .pth file.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import sage; print(sage.__file__)").startswith(str(packages))

    for name, table in shop.items():
        pyarrow.csv.write_csv(table, tmp_path / f"{name}.csv")
    command, files = python.with_name("sage"), ("--edges", "edges.csv", "--items", "items.csv", "--output", "out")
    run(command, "run", *files, "--source", "user", "--target", "item", "--time", "when", "--set", "train.epochs=10")
    assert same_group(pa.Table.from_pylist(json.loads(run(command, "recommend", "out", "--all", "--json")))) > 0.8
    assert "<svg" in (tmp_path / "out/report.html").read_text()
