"""Measure the chosen rows that have no result yet, and write the tables from all results so far."""

import argparse
import json
import sys
from pathlib import Path

from bench.quality.page import markdown
from bench.quality.results import Key, everything
from bench.quality.rows import ROWS, result_of
from bench.quality.runs import RunError
from bench.quality.sets import ROOT

SETS = list(dict.fromkeys(name for row in ROWS.values() for name in row.sets))


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.quality", description=__doc__)
    names = f"Sets: {', '.join(SETS)}. Rows: {', '.join(ROWS)}."
    parser.add_argument(
        "--only", nargs="+", action="extend", default=[], choices=[*SETS, *ROWS], metavar="NAME", help=names
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="One-seed rows take the first.")
    parser.add_argument("--fresh", action="store_true", help="Measure the chosen rows again.")
    parser.add_argument("--tables", action="store_true", help="Measure nothing; only write the tables.")
    parser.add_argument("--to", type=Path, default=ROOT / "docs/results", help="The folder for the tables.")
    return parser.parse_args()


def chosen(only: list[str], seeds: list[int]) -> list[Key]:
    """Naming no row means every row, and naming no set every set."""
    rows, sets = ([name for name in names if name in only] or list(names) for names in (ROWS, SETS))
    return [
        Key(row, name, seed)
        for row in rows
        for name in ROWS[row].sets
        if name in sets
        for seed in (seeds if ROWS[row].every_seed else seeds[:1])
    ]


def write_tables(folder: Path) -> None:
    results = everything()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "quality.json").write_text(json.dumps(results, indent=1) + "\n")
    (folder / "quality.md").write_text(markdown(results), "utf-8")


def main() -> int:
    arguments, failed = _arguments(), False
    for key in [] if arguments.tables else chosen(arguments.only, arguments.seeds):
        try:
            result = result_of(key, arguments.fresh)
        except (RunError, FileNotFoundError) as error:  # the other rows are still worth their hours
            print(f"{key} failed: {error}", file=sys.stderr, flush=True)
            failed = True
        else:
            rounded = json.loads(json.dumps(result), parse_float=lambda text: round(float(text), 4))
            print(key, json.dumps(rounded), flush=True)
    write_tables(arguments.to)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
