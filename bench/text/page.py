"""The results as Markdown."""

from collections.abc import Callable, Iterable
from functools import partial
from statistics import fmean
from typing import Any

from bench.text.rows import SEEDS, TEXT_MODELS, Result, seeded
from bench.text.speed import SENTENCES, WORDS

Results = dict[str, Result]
_INTRO = """# Results on text

Made by `python -m bench.text`, on one thread of {machine}. Each row is one run with seed 0, measured on the test
split. Runs with and without the graph have the same settings and steps. ± is a 95% interval over examples, and
leaves out the variation between seeds. The cores were shared with other work, so CPU seconds say more than wall time;
both cover the whole of `sage run`, with whatever encoding was not yet in the cache."""
_SENTENCES = {
    "ewt-roles": ("Semantic roles, Universal Propositions EWT, gold predicates and trees", "F1", 100),
    "ewt-entities": ("Named entities, Universal NER EWT, gold trees and parts of speech", "F1", 100),
    "synthetic-reordering": ("Translation with reordering (synthetic)", "BLEU", 1),
    "synthetic-relations": ("Relation extraction (synthetic)", "F1", 100),
}
_GRAPHS = {"alone": "none", "kes": "KES", "shuffled": "KES, shuffled edges", "gcn": "GCN"}


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    padded = (row + [""] * (len(header) - len(row)) for row in [header, ["---"] * len(header), *rows])
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


def _cells(results: Results, name: str, cells: Callable[[Result], list[str]]) -> list[str]:
    if name not in results:
        return ["not run"]
    found = results[name]
    return [*cells(found), f"{found['steps']:,}", f"{found['cpu_seconds']:.0f} / {found['seconds']:.0f}"]


def _figure(value: dict[str, float], scale: int = 100) -> str:
    return f"{scale * value['mean']:.1f} ± {scale * value['interval']:.1f}"


def _overall(scale: int, found: Result) -> list[str]:
    return [_figure(found["figures"]["all"], scale)]


def _sentences(results: Results) -> Iterable[str]:
    rows = [
        [title, metric, _GRAPHS[graph], *_cells(results, f"{job}.{graph}", partial(_overall, scale))]
        for job, (title, metric, scale) in _SENTENCES.items()
        for graph in ("alone", "gcn")
    ]
    yield "## The syntactic GCN\n\nOver a BiLSTM, with the job files in `pipelines/`."
    yield _table(["Task", "Metric", "Graph", "Score", "Steps", "CPU / wall seconds"], rows)
    if all(roles := [results.get(f"ewt-roles.{graph}", {}).get("figures") for graph in ("alone", "gcn")]):
        yield "Role F1 by the argument's distance from its predicate, in words:"
        rows = [[key.removeprefix("distance "), *(_figure(it[key]) for it in roles)] for key in list(roles[0])[1:]]
        yield _table(["Distance", "BiLSTM", "With the GCN"], rows)


def _accuracy(found: Result) -> list[str]:
    share, count = found["test"]["accuracy"], found["test"]["pairs"]
    return [_figure({"mean": share, "interval": 1.96 * (share * (1 - share) / count) ** 0.5})]


def _on_snli(found: Result) -> list[str]:
    recalls = [found["breaking"]["recall"][label] for label in ("entailment", "contradiction", "neutral")]
    return [*_accuracy(found), *(f"{100 * it:.1f}" for it in (sum(recalls[:2]) / 2, *recalls))]


def _by_seed(results: Results) -> Iterable[str]:
    yield (
        "Mean recall of `bert` by seed. The design and settings were chosen on SNLI's validation pairs and on the "
        "swaps: pairs made from its validation premises by changing one word, from model-labelled word lists "
        "(`bench/text/swaps.py`)."
    )
    rows = []
    for pairs, title in (("breaking", "Breaking NLI"), ("swaps", "Swaps (synthetic, validation)")):
        means = {}
        for graph in ("alone", "kes", "shuffled"):
            if all(runs := [results.get(seeded(graph, seed), {}).get(pairs) for seed in SEEDS]):
                recalls = [50 * (it["recall"]["entailment"] + it["recall"]["contradiction"]) for it in runs]
                means[graph] = fmean(recalls)
                gain = f"{means[graph] - means['alone']:+.1f}" if graph != "alone" and "alone" in means else ""
                rows.append([title, _GRAPHS[graph], *(f"{it:.1f}" for it in (*recalls, means[graph])), gain])
    yield _table(["Pairs", "Graph", *(f"Seed {seed}" for seed in SEEDS), "Mean", "Gain"], rows)


def _entailment(results: Results) -> Iterable[str]:
    yield (
        "## Entailment\n\nTrained on an extract of 28,792 SNLI pairs, and scored from `sage predict`. The knowledge "
        "graph is WordNet and an extract of ConceptNet, so the figures compare with each other and not with published "
        "ones. θ is 0.2. `bert` is match-LSTM on five frozen layers of DistilBERT; the others read its input "
        "embeddings. The shuffled graph has the same heads, relations and tails, paired at random, and concept "
        "vectors trained on that. The recalls are on Breaking NLI, and their mean is over entailment and contradiction."
    )
    graphs = [(model, it) for model in TEXT_MODELS for it in ("alone", "kes", "shuffled")[: 2 + (model == "bert")]]
    rows = [[f"`{model}`", _GRAPHS[it], *_cells(results, f"snli.{model}.{it}", _on_snli)] for model, it in graphs]
    recalls, costs = ["Mean recall", "Entailment", "Contradiction", "Neutral"], ["Steps", "CPU / wall seconds"]
    yield _table(["Text model", "Graph", "SNLI accuracy", *recalls, *costs], rows)
    yield from _by_seed(results)
    yield "SciTail, trained on an extract of 548 pairs:"
    rows = [["`bert`", _GRAPHS[it], *_cells(results, f"scitail.bert.{it}", _accuracy)] for it in ("alone", "kes")]
    yield _table(["Text model", "Graph", "Accuracy", *costs], rows)


def _speed(results: Results) -> Iterable[str]:
    if found := results.get("speed.encoding"):
        yield f"Frozen encoding, which a run pays once, takes {found['pairs_a_second']:.0f} SNLI pairs a second."
    if found := results.get("speed.subgraphs"):
        yield (
            f"## Subgraphs\n\nMeans over SNLI's validation pairs, in a graph of {found['concepts']:,} concepts and "
            f"{found['edges']:,} edges. The rate runs from words to the R-GCN's input, on one thread. On 20 pairs, no "
            f"score differs from NetworkX's by more than {found['networkx_difference']:.0e}."
        )
        rows = [
            [key, *(f"{it[name]:.1f}" for name in ("linked", "concepts", "edges")), f"{it['pairs_a_second']:,.0f}"]
            for key, it in found["thresholds"].items()
        ]
        yield _table(["θ", "Linked concepts", "All concepts", "Edges", "Pairs a second"], rows)
    if found := results.get("speed.layer"):
        yield (
            f"## The gated layer\n\nMilliseconds forward and backward on {SENTENCES} trees of {WORDS} words, in "
            "float32 on one thread: the median of ten. DGL 1.1.3 runs the same weights on its fused `u_mul_e_sum`, "
            "and gives the same output. The products are the layer's three, on the faster of oneDNN and Sage's kernel. "
            "Set glibc's `MALLOC_MMAP_THRESHOLD_=1000000000` and `MALLOC_TRIM_THRESHOLD_=2000000000` for the `speed.*` "
            "rows, as was done here: DGL gains from them."
        )
        rows = [
            [width, *(f"{ms:.1f}" for ms in it.values()), *(f"{x:.2f}×" for x in _ratios(it))]
            for width, it in found["widths"].items()
        ]
        yield _table(["Width", "Sage", "DGL", "Products alone", "DGL / Sage", "Sage / products"], rows)


def _ratios(times: dict[str, float]) -> tuple[float, float]:
    return times["dgl"] / times["sage"], times["sage"] / times["products"]


def markdown(results: dict[str, Any]) -> str:
    machines = " and ".join(sorted({it["machine"] for it in results.values()}))
    parts = [_INTRO.format(machine=machines), *_sentences(results), *_entailment(results), *_speed(results)]
    return "\n\n".join(parts) + "\n"
