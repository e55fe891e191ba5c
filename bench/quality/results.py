"""Finished results, one file each, so that the benchmark can stop, resume and be run a row at a time."""

import json
from dataclasses import dataclass
from typing import Any

from bench.quality.sets import ROOT

FOLDER = ROOT / "bench/.work/quality"
PUBLISHED = ROOT / "docs/results/quality.json"
Result = dict[str, Any]


@dataclass(frozen=True)
class Key:
    row: str
    data: str
    seed: int

    def __str__(self) -> str:
        return f"{self.row}.{self.data}.{self.seed}"

    def read(self) -> Result | None:
        return everything().get(self.row, {}).get(self.data, {}).get(str(self.seed))

    def write(self, result: Result) -> None:
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = FOLDER / f"{self}.partial"
        partial.write_text(json.dumps(result))
        partial.replace(FOLDER / f"{self}.json")


def everything() -> dict[str, dict[str, dict[str, Result]]]:
    """By row, set and seed: the published ones, under any measured here."""
    found: dict[str, dict[str, dict[str, Result]]] = json.loads(PUBLISHED.read_text()) if PUBLISHED.exists() else {}
    for path in sorted(FOLDER.glob("*.json")):
        row, data, seed = path.stem.split(".")
        found.setdefault(row, {}).setdefault(data, {})[seed] = json.loads(path.read_text())
    return found
