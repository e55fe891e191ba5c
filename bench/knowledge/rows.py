"""The quality rows: a job of `pipelines/`, some settings, and what its report says."""

import json
import resource
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from typing import Any

from bench.speed.workspace import ROOT, WORK

FOLDER = WORK / "knowledge"
_SHORT = "train.steps=532 train.negatives=512"
_SMALL_RGCN = "train.steps=266 train.negatives=512 model.dim=64 model.hidden=64"


@dataclass(frozen=True)
class Row:
    table: str
    title: str
    job: str
    settings: str = ""
    seeds: int = 1
    published: str = ""


def _alone(name: str, title: str, published: str = "", dim: int = 128) -> Row:
    return Row("decoders", title, "fb15k237", f"model={name} model.dim={dim} {_SHORT}", published=published)


ROWS = {
    "default": Row("headline", "The default: ComplEx", "fb15k237", published="0.348; NBFNet has 0.415"),
    "rgcn": Row("headline", "R-GCN, block weights, DistMult", "fb15k237-rgcn", published="0.248"),
    "rescal": _alone("rescal", "RESCAL", "0.356", 64),
    "distmult": _alone("distmult", "DistMult", "0.343"),
    "cp": _alone("cp", "CP"),
    "transe": _alone("transe", "TransE", "0.313"),
    "hole": _alone("hole", "HolE"),
    "complex": _alone("complex", "ComplEx", "0.348"),
    **{
        form: Row(
            "forms", f"{form.capitalize()} weights, denoising", "fb15k237-rgcn", f"{_SMALL_RGCN} model.weights={form}"
        )
        for form in ("full", "basis", "block", "diagonal")
    },
    "variational": Row(
        "forms", "Block weights, variational", "fb15k237-rgcn", f"{_SMALL_RGCN} train.autoencoder=variational"
    ),
    "unseen": Row("unseen", "NBFNet", "fb237-v1-nbfnet", published="RED-GNN has 0.369"),
    "mutag-rdf": Row("entities", "R-GCN, basis weights", "mutag-rdf-rgcn", seeds=5, published="0.732"),
}


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(row: Row, seed: int) -> dict[str, Any]:
    """One whole `sage run`, from the files to the published model."""
    output, settings = FOLDER / "run", [*row.settings.split(), f"seed={seed}"]
    shutil.rmtree(output, ignore_errors=True)
    line = [sys.executable, "-m", "sage", "run", str(ROOT / f"pipelines/{row.job}.yaml"), "--output", str(output)]
    wall, cpu = time.perf_counter(), _cpu_seconds()
    subprocess.run([*line, *(it for setting in settings for it in ("--set", setting))], check=True)
    wall = time.perf_counter() - wall
    cpu = _cpu_seconds() - cpu
    report = json.loads((output / "report.json").read_text())
    assert report["evaluation"]["part"] == "test"
    methods, record = report["evaluation"]["slices"]["all"]["methods"], report["training"]["train"]
    figures = {name: {key: it["mean"] for key, it in metrics.items()} for name, metrics in methods.items()}
    interval = next(iter(methods["model"].values()))["interval"]
    return {
        **figures,
        "interval": interval,
        "steps": record["kept"],
        "seconds": wall,
        "cpu_seconds": cpu,
        "settings": settings,
    }
