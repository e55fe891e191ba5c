"""Run Sage and its peers in turns on the same work, and write speed.md, speed.json and speed.png."""

import argparse
import json
import sys
from fnmatch import fnmatch

from bench.speed import environments, report
from bench.speed.rows import GPU_ROWS, ROWS
from bench.speed.runner import prepare, run_row
from bench.speed.schema import Row
from bench.speed.workspace import ROOT, Workspace


def _parser() -> argparse.ArgumentParser:
    names = ", ".join(row.name for row in ROWS + GPU_ROWS)
    parser = argparse.ArgumentParser("python -m bench.speed", description=__doc__, epilog=f"Rows: {names}.")
    parser.add_argument("--only", default="*", metavar="NAME,...", help="rows or patterns; other results are kept")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, with results under bench/.work")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each contender; slow rows take fewer")
    parser.add_argument(
        "--gpu", action="store_true", help="the rows for a GPU, written to gpu.md; needs torch-geometric"
    )
    parser.add_argument("--prepare", action="store_true", help="only generate the data and install the peers")
    return parser


def _chosen(parser: argparse.ArgumentParser, known: list[Row], patterns: list[str]) -> list[Row]:
    for pattern in patterns:
        if not any(fnmatch(row.name, pattern) for row in known):
            parser.error(f"no row matches {pattern!r}; --help lists them")
    rows = [row for row in known if any(fnmatch(row.name, pattern) for pattern in patterns)]
    if any("gowalla" in row.data for row in rows) and not (ROOT / "data" / "gowalla").exists():
        parser.error("these rows need data/gowalla/train.parquet and test.parquet, with the columns user and item")
    return rows


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    work, rows = Workspace(options.quick), _chosen(parser, GPU_ROWS if options.gpu else ROWS, options.only.split(","))
    absent = prepare(work, rows)
    if options.prepare:
        print(*(f"{name} {why or 'is ready'}" for name, why in absent.items()), sep="\n")
        return int(any(absent.values()))
    work.results.mkdir(parents=True, exist_ok=True)
    file = work.results / ("gpu.json" if options.gpu else "speed.json")
    markdown = report.gpu_markdown if options.gpu else report.markdown
    kept = json.loads(file.read_text("utf-8")) if file.exists() and options.only != "*" else {}
    results = {"rows": {}, "versions": {}, **kept, "machine": report.describe_machine(options.gpu), "quick": work.quick}
    results["versions"] |= {name: environments.versions(name) for name, why in absent.items() if not why}
    for row in rows:
        results["rows"][row.name] = run_row(work, row, options.rounds, absent)
        print(report.summary(results, row), flush=True)
        file.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", "utf-8")
        file.with_suffix(".md").write_text(markdown(results), "utf-8")
    if not options.gpu:
        from bench.speed.plot import plot  # only now: the workers would inherit Matplotlib's memory in their peaks

        plot(results, file.with_suffix(".png"))
    print(f"Wrote {file.with_suffix('.md')}", file=sys.stderr)
    return int(bool(report.problems(results, rows)))


if __name__ == "__main__":
    sys.exit(main())
