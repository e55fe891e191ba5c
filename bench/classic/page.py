"""docs/results/classic.md, from the results so far."""

import numpy as np

from bench.classic import labels, speed

Results = dict[str, dict[str, float]]

_QUALITY = """# Classifiers and classic embeddings

Made by `python -m bench.classic` on a two-core AMD Zen 5 virtual machine. Each row runs a job file from `pipelines/`
with the model's defaults, on one core that other work shared, so its cost is in CPU seconds a run. Scores are percent,
as the mean ± the standard deviation over seeds.

- **Cora and Citeseer**: accuracy on the standard test split, with 20 labels a class. Defaults were chosen on the
  validation split. The embeddings, 64 wide, read no words and are scored by logistic regression.
- **BlogCatalog**: micro F1 with half of the nodes labelled, and each test node told how many labels it has. The
  embeddings are scored by logistic regression on three random halves. Defaults were chosen within a fourth, which
  overlaps them. `planetoid` is trained on the labels by `classify-nodes`.
- **MUTAG and PROTEINS**: accuracy over the sets' ten folds, after a fixed number of steps. Settings were chosen by
  the training loss, and no epoch by the folds' scores. The last column is the standard deviation over folds.

| Set | Model | Score | Published | Seeds | CPU s | Over folds |
| --- | --- | --- | --- | --- | --- | --- |
"""
_SPEED = """
## Walks beside gensim and PecanPy

`python -m bench.classic speed`: BlogCatalog, 128 wide, one run each on both cores with other work paused.

- Sage has its defaults, but with these walks a node, to match the peers' quality: {walks}.
- The peers have the cheapest of seven settings tried that matched Sage on validation:
  {peer}.
- gensim 4.4 trains from a file, on walks made with NumPy. PecanPy 2.0 compiles its walks in every run and passes them
  to gensim in memory. A peer may add its context vectors, as Sage does, if that helps.

"Walks and training" leaves out start-up. For Sage it is the `train` stage; its whole process also loads torch, ingests
and exports.

| Method | Contender | Micro F1 | Walks and training, s | Of that, skip-gram | Whole process, s |
| --- | --- | --- | --- | --- | --- |
"""


def _runs(results: Results, start: str) -> list[dict[str, float]]:
    return [result for name, result in results.items() if name.startswith(f"{start}/")]


def _line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |\n"


def _quality_lines(results: Results) -> str:
    sets, lines = list(dict.fromkeys(data for _, data in labels.ROWS)), ""
    for (name, data), row in sorted(labels.ROWS.items(), key=lambda it: sets.index(it[0][1])):
        if runs := _runs(results, f"quality/{name}/{data}"):
            values = {key: np.array([run[key] for run in runs]) for key in runs[0]}
            score = f"{100 * values['score'].mean():.1f}"
            score += f" ± {100 * values['score'].std(ddof=1):.1f}" if len(runs) > 1 else ""
            folds = f"± {100 * values['fold_spread'].mean():.1f}" if "fold_spread" in values else ""
            lines += _line(data, name, score, row.paper, len(runs), f"{np.median(values['cpu_seconds']):.0f}", folds)
    return lines


def _speed_lines(results: Results) -> str:
    lines, missing, ratios = "", "", ""
    for method in speed.METHODS:
        runs = {it: run for it in speed.CONTENDERS for run in _runs(results, f"speed/{method}/{it}")}
        missing += "".join(
            _line(method, name, "not measured", "", "", "") for name in speed.CONTENDERS if name not in runs
        )
        for name, run in runs.items():
            times = (
                f"{run[key]:.1f}" if key in run else "" for key in ("seconds", "skip_gram_seconds", "process_seconds")
            )
            lines += _line(method, name, f"{100 * run['score']:.1f}", *times)
        if (own := runs.pop("sage", None)) and runs:
            inner, whole = (min(it[key] for it in runs.values()) / own[key] for key in ("seconds", "process_seconds"))
            ratios += f"\nFor {method}, Sage is {inner:.1f}× as fast as the fastest peer measured, "
            ratios += f"or {whole:.1f}× as a whole process."
    return f"{lines}{missing}{ratios}\n"


def markdown(results: Results) -> str:
    walks = " and ".join(f"{count} for {method}" for method, count in speed.SAGE_WALKS.items())
    peer = ", ".join(f"`{key}` {value}" for key, value in speed.PEER.items())
    return _QUALITY + _quality_lines(results) + _SPEED.format(walks=walks, peer=peer) + _speed_lines(results)
