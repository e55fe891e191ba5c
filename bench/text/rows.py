"""The runs of the benchmark. Each is a job file in `pipelines/` with a few keys changed, driven by the command line."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench.text import speed
from bench.text.swaps import swapped_pairs
from sage.core.jobfile import load_job

ROOT = Path(__file__).parents[2]
WORK, DATA = ROOT / "bench/.work/text", ROOT / "data"
Result = dict[str, Any]
TEXT_MODELS = ("bert", "match-lstm", "decomposable-attention", "hbmp")
SEEDS = (0, 1, 2)
# The three older models read DistilBERT's input embeddings, where their papers have GloVe.
_STATIC = {"text.encoder_layers": 0, "train.epochs": 2}


def seeded(graph: str, seed: int) -> str:
    """The name of a headline run."""
    return f"snli.bert.{graph}" + f".seed{seed}" * bool(seed)


def _python(*words: object) -> None:
    subprocess.run([sys.executable, *map(str, words)], cwd=ROOT, check=True)


def _cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def run(name: str, job: str, changes: dict[str, Any]) -> Result:
    """An interrupted run resumes, but its times are then only those of its last part."""
    settings = [f"--set={key}={json.dumps(value)}" for key, value in (changes | {"train.threads": 1}).items()]
    started, before = time.perf_counter(), _cpu_seconds()
    _python("-m", "sage", "run", f"pipelines/{job}.yaml", "--output", WORK / name, *settings)
    times = {"seconds": time.perf_counter() - started, "cpu_seconds": _cpu_seconds() - before}
    report = json.loads((WORK / name / "report.json").read_text())
    slices = report["evaluation"]["slices"] if report["evaluation"] else {}
    figures = {key: next(iter(it["methods"]["model"].values())) for key, it in slices.items()}
    return {"steps": report["training"]["train"]["steps"], **times, "figures": figures}


def synthetic(name: str, job: str, changes: dict[str, Any]) -> Result:
    if not (folder := ROOT / "runs/synthetic-text").exists():
        _python("pipelines/synthetic_text.py", folder)
    return run(name, job, changes)


def concepts(shuffled: bool = False) -> Path:
    """The output of `complete` on the knowledge graph, or on one with the same tails dealt out at random."""
    name, changes = "shuffled-concepts" if shuffled else "concepts", {}
    if not (WORK / name / "versions").exists():
        if shuffled:
            WORK.mkdir(parents=True, exist_ok=True)
            facts = pa.concat_tables(pq.read_table(DATA / it / "edges.parquet") for it in ("conceptnet", "wordnet"))
            tails = facts["tail"].take(np.random.default_rng(0).permutation(len(facts)))
            pq.write_table(facts.drop_columns("tail").append_column("tail", tails), WORK / "shuffled.parquet")
            changes = {f"edges.{load_job(ROOT / 'pipelines/concepts.yaml').predicted}.path": f"{WORK}/shuffled.parquet"}
        run(name, "concepts", changes)
    return WORK / name


def _scored(output: Path, pairs: Path) -> Result:
    """Accuracy and each label's recall, from `sage predict`."""
    _python("-m", "sage", "predict", output, pairs, "--to", found := output / "found.parquet")
    actual, guessed = (np.asarray(pq.read_table(it)["label"]) for it in (pairs, found))
    recalls = {label: float((guessed[actual == label] == label).mean()) for label in sorted(set(actual))}
    return {"pairs": len(actual), "accuracy": float((guessed == actual).mean()), "recall": recalls}


def entail(name: str, data: str, model: str, graph: str, seed: int = 0) -> Result:
    changes: dict[str, Any] = {"model.name": model, "seed": seed, **({} if model == "bert" else _STATIC)}
    changes["text.knowledge"] = None if graph == "alone" else str(concepts(graph == "shuffled"))
    changes |= {"text.path": f"{DATA}/{data}/train.parquet", "split.valid": f"{DATA}/{data}/valid.parquet"}
    changes |= {"split.test": f"{DATA}/{data}/test.parquet"}
    if data == "scitail":  # 548 pairs
        changes |= {"train.epochs": 6, "train.batch_size": 16}
    result = run(name, "snli-kes", changes) | {"test": _scored(WORK / name, DATA / data / "test.parquet")}
    if data == "snli":
        pq.write_table(swapped_pairs(DATA / "snli/valid.parquet"), swaps := WORK / name / "swaps.parquet")
        result |= {
            "swaps": _scored(WORK / name, swaps),
            "breaking": _scored(WORK / name, DATA / "breaking-nli/test.parquet"),
        }
    return result


def _rows() -> dict[str, Callable[[str], Result]]:
    rows: dict[str, Callable[[str], Result]] = {}
    for job in ("ewt-roles", "ewt-entities", "synthetic-reordering", "synthetic-relations"):
        for graph, changes in (("gcn", {}), ("alone", {"text.graphs": []})):
            rows[f"{job}.{graph}"] = partial(synthetic if "synthetic" in job else run, job=job, changes=changes)
    for data, model in (*(("snli", model) for model in TEXT_MODELS), ("scitail", "bert")):
        for graph in ("alone", "kes", "shuffled")[: 3 if (data, model) == ("snli", "bert") else 2]:
            rows[f"{data}.{model}.{graph}"] = partial(entail, data=data, model=model, graph=graph)
    for seed, graph in product(SEEDS[1:], ("alone", "kes", "shuffled")):
        rows[seeded(graph, seed)] = partial(entail, data="snli", model="bert", graph=graph, seed=seed)
    pairs = DATA / "snli/valid.parquet"
    rows["speed.subgraphs"] = lambda name: speed.subgraphs(ROOT / "pipelines/snli-kes.yaml", concepts(), WORK / name)
    rows["speed.encoding"] = lambda _: speed.encoding(ROOT / "pipelines/snli-kes.yaml", pairs)
    rows["speed.layer"] = lambda _: speed.gated_layer()
    return rows


ROWS = _rows()
