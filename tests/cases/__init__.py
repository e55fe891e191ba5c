"""The cases of `test_contract.py`. Each module here has a dict `CASES`, by name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

import sage


@dataclass(frozen=True)
class Case:
    """`job(folder)` is a small job, the same at each call; the test sets its output and its checkpoints.

    `check(model, folder)` asserts that the model learned what was planted, and returns its answers.
    `vectors` says whether it has any to export. One case of each task should also run on two `workers`: that one
    must have no torch dropout if its weights are to be those of one worker within `tolerance` (None: not compared).
    """

    job: Callable[[Path], dict]
    check: Callable[[sage.Model, Path], pa.Table]
    vectors: bool = True
    workers: bool = False
    tolerance: float | None = 2e-3
