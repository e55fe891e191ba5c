"""A contender's process: for each line on standard input, it takes one turn and answers with a line of JSON."""

import json
import os
import sys
from dataclasses import asdict
from importlib import import_module

from bench.speed.measure import Sample, peak_bytes
from bench.speed.workspace import Workspace


def main() -> None:
    trial, quick, arguments = json.loads(sys.argv[1])
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever libraries print goes to the log
    module, function = trial.split(":")
    turns = getattr(import_module(f"bench.speed.trials.{module}"), function)(Workspace(quick), **arguments)
    for _ in sys.stdin:
        turn = next(turns)
        parts = {"": turn} if isinstance(turn, Sample) else turn
        described = {name: asdict(it) | {"peak": it.peak or peak_bytes()} for name, it in parts.items()}
        print(json.dumps(described), file=answers, flush=True)


if __name__ == "__main__":
    main()
