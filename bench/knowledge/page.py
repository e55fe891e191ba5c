"""The results as Markdown."""

from statistics import fmean, stdev
from typing import Any

from bench.knowledge.rows import ROWS, Row

Results = dict[str, Any]
_INTRODUCTION = """# Knowledge graphs: results

Made by `python -m bench.knowledge`, which keeps finished rows in `knowledge.json`. Each quality row is one whole
`sage run` of a job in `pipelines/`, on one core of an AMD EPYC (Zen 5, with bf16). Other jobs shared that core and
often paused it, so judge cost by the CPU seconds.
Settings were chosen on validation data, and the figures are on test data.
Ranks are filtered, over all entities, for heads and tails; a tie gets its mean rank, and a fact with an unknown entity
is a miss. ± is the standard deviation over seeds. The timings ran with glibc's `MALLOC_MMAP_THRESHOLD_=4000000000`
and `MALLOC_TRIM_THRESHOLD_=8000000000` for every contender, which spares the peers their page faults.
"""
_TABLES = {
    "headline": ("FB15k-237", "The job files as they are."),
    "decoders": ("Each decoder alone", "Short runs on FB15k-237, far from converged; published figures are tuned."),
    "forms": ("Each form of R-GCN", "Short runs of a small model on FB15k-237, with the DistMult decoder."),
    "unseen": ("An unseen graph", "Trained on `fb237-v1`, and measured on its unseen graph, with 410 questions."),
    "entities": ("Entity classification", "`mutag-rdf`, with 68 test entities."),
}
_METRICS = {"mrr": "MRR", "hits_at_1": "Hits@1", "hits_at_3": "Hits@3", "hits_at_10": "Hits@10", "accuracy": "Accuracy"}


def _table(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]) + "\n"


def _line(row: Row, runs: list[Results], keys: list[str]) -> list[str]:
    values = [[run["model"][key] for run in runs] for key in keys]
    figures = [f"{fmean(it):.3f}" + (f" ± {stdev(it):.3f}" if len(it) > 1 else "") for it in values]
    costs = [f"{fmean(run[key] for run in runs):,.0f}" for key in ("steps", "cpu_seconds", "seconds")]
    return [row.title, *figures, row.published, str(len(runs)), *costs, f"`{row.settings}`" if row.settings else ""]


def _quality(results: Results, table: str) -> str:
    runs = {name: [it for key, it in results.items() if key.startswith(f"{name}.")] for name in ROWS}
    runs = {name: found for name, found in runs.items() if found and ROWS[name].table == table}
    if not runs:
        return ""
    first = next(iter(runs.values()))[0]
    keys = [it for it in _METRICS if it in first["model"]]
    baseline = "popularity" if "popularity" in first else "commonest class"
    head = ["", *map(_METRICS.__getitem__, keys), "Published", "Seeds", "Steps", "CPU s", "Wall s", "`--set`"]
    lines = [_line(ROWS[name], found, keys) for name, found in runs.items()]
    lines.append([baseline.capitalize(), *(f"{first[baseline][key]:.3f}" for key in keys), *[""] * 6])
    return "## {}\n\n{}\n\n".format(*_TABLES[table]) + _table([head, *lines])


def _speeds(seconds: Results, peer: str) -> str:
    names = list(
        dict.fromkeys(name for row in seconds.values() for name in sorted(row, key=lambda it: "Sage" not in it))
    )
    lines = [
        [
            title.capitalize(),
            *(f"{1e3 * row[it]:,.0f}" if it in row else "" for it in names),
            f"{row[peer] / row['Sage']:.1f}×",
        ]
        for title, row in seconds.items()
    ]
    return _table([["Milliseconds", *names, f"{peer} / Sage"], *lines])


def _layers(result: Results) -> str:
    return f"""## The R-GCN step beside DGL {result["peer"]}

Forward, backward and Adam for two layers of width 128 with 474 relations, in float32, on {result["cores"]} idle cores:
the median of three turns. Both get the same blocks of FB15k-237 (1,024 seeds, fanouts [10, 10],
{sum(result["edges"]):,} edges), and the tests check that they compute the same outputs and gradients.
`RelGraphConv` gets its edges sorted by relation and its norms outside the clock; Sage works out both inside it.
There are 30 bases, or 32 blocks. On a CPU, DGL multiplies full and basis weights in a Python loop over the relations,
each turn of which autograd gives a whole gradient.

{_speeds(result["seconds"], "DGL")}"""


def _decoders(result: Results) -> str:
    return f"""## ComplEx beside PyKEEN {result["peer"]}

256 complex columns on FB15k-237, on {result["cores"]} idle cores, in float32 unless it says bf16. A training step takes
1,024 questions through the same cross-entropy over all 14,505 entities, and updates the weights; PyKEEN's model is
called directly, without the cost of its training loop. Evaluation ranks both ends of 2,000 test facts, filters
included, from the same barely trained weights: MRR is {result["mrr"]["Sage"]:.5f} in Sage and
{result["mrr"]["PyKEEN"]:.5f} in PyKEEN. `products` is the matrix products alone. This row needs `pip install pykeen`.

{_speeds(result["seconds"], "PyKEEN")}"""


def markdown(results: Results) -> str:
    timings = [page(results[key]) for key, page in (("layers.0", _layers), ("decoders.0", _decoders)) if key in results]
    return "\n".join(filter(None, [_INTRODUCTION, *(_quality(results, table) for table in _TABLES), *timings]))
