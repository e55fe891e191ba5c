"""Measure the chosen rows that docs/results/classic.json lacks, and write the tables."""

import argparse
import json
from collections.abc import Callable, Iterator
from functools import partial

from filelock import FileLock

from bench.classic import labels, speed
from bench.classic.page import markdown
from bench.speed.workspace import WORK

RESULTS = labels.ROOT / "docs/results/classic.json"


def _trials() -> Iterator[tuple[str, Callable[[], dict[str, float]]]]:
    for (name, data), row in labels.ROWS.items():
        for seed in range(row.seeds):
            yield f"quality/{name}/{data}/{seed}", partial(labels.measure, row, seed)
    for method in speed.METHODS:
        for contender in speed.CONTENDERS:
            yield f"speed/{method}/{contender}/0", partial(speed.measure, method, contender, 0)


def _stored() -> dict[str, dict[str, float]]:
    return dict(json.loads(RESULTS.read_text())) if RESULTS.exists() else {}


def _store(found: dict[str, dict[str, float]]) -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    with FileLock(WORK / "classic.lock"):
        results = dict(sorted((_stored() | found).items()))
        RESULTS.write_text(
            "{\n" + ",\n".join(f" {json.dumps(key)}: {json.dumps(it)}" for key, it in results.items()) + "\n}\n"
        )
        RESULTS.with_suffix(".md").write_text(markdown(results), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.classic", description=__doc__)
    parser.add_argument("only", nargs="*", default=[""], help="Starts of names, such as quality/gcn/cora or speed.")
    parser.add_argument("--fresh", action="store_true", help="Measure them again.")
    arguments = parser.parse_args()
    for start in arguments.only:
        for name, trial in _trials():
            if name.startswith(start) and (arguments.fresh or name not in _stored()):
                result = {key: round(value, 4) for key, value in trial().items()}
                _store({name: result})
                print(name, result, flush=True)
    _store({})


if __name__ == "__main__":
    main()
