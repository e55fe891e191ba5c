"""The rows: who does which work, what must agree, and the target."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from bench.speed.environments import OWN
from bench.speed.schema import FASTEST_PEER, Contender, Goal, Row
from bench.speed.workspace import GRAPHS, SHAPES, WIDE_FEATURES

DGL, PRODUCTS = "DGL 1.1.3", "matrix products alone"
_SHOPS = {"shop-10m": "10M edges", "shop-1m": "1M edges"}
_EDGES = {"graph edges": 0.0, "first-hop edges": 0.0, "edges": 0.02}
_LOSS = {"loss": 0.1}
_NEAR_PRODUCTS = [Goal("within 1.4× of the products", PRODUCTS, 1.4)]


def _faster(times: float, other: str) -> Goal:
    return Goal(f"{times}× {other}", other, 1 / times)


def _half_the_memory(other: str) -> Goal:
    return Goal("half the peak memory", other, 0.5, measure="peak")


def _dgl(trial: str, given: dict[str, Any]) -> list[Contender]:
    old = Contender(DGL, f"dgl_graphs:{trial}", given, "peer", "dgl", tuned_malloc=True)
    return [old, replace(old, name="DGL 2.1", environment="dgl2")]


def _peers(trial: str, given: dict[str, Any]) -> list[Contender]:
    old, new = _dgl(trial, given)
    bolt = replace(new, name="GraphBolt 2.1", arguments=given | {"bolt": True})
    return [old, new, bolt, replace(old, name="PyG 2.7", trial=f"pyg:{trial}", environment="pyg")]


def _sage(trial: str, given: dict[str, Any], name: str = "Sage", **more: Any) -> Contender:
    return Contender(name, f"sage_graphs:{trial}", given | more)


def _products(trial: str, given: dict[str, Any]) -> Contender:
    return Contender(PRODUCTS, f"limits:{trial}", given, "limit")


def _on_graph(graph: str) -> Iterator[Row]:
    large, on = graph == "power-law", {"graph": graph}

    def row(name: str, title: str, *rest: Any, headline: bool = large, **options: Any) -> Row:
        options.setdefault("most_rounds", None if large else 2)
        return Row(f"{name}-{graph}", f"{title}, {GRAPHS[graph]}", (graph,), *rest, headline=headline, **options)

    for shape in ("large", "small"):
        given, fanouts = on | {"shape": shape}, list(SHAPES[shape].fanouts)
        ours = [_sage("sample", given, relabel=False), _sage("sample", given, "Sage, fully relabelled", relabel=True)]
        yield row(f"sample-{shape}", f"Sampling {fanouts}", ours + _peers("sample", given), [[_faster(5, DGL)]], _EDGES)
    for name, count, top in (("few", 10, 3), ("many", 200, 50)):
        given = on | {"count": count, "top": top}
        yield row(
            f"walks-{name}",
            f"PinSage neighbours, {count} walks, top {top}",
            [_sage("walks", given), *_dgl("walks", given)],
            [[_faster(7, DGL)]],
            {"neighbours": 0.05, "visits": 0.05},  # DGL spends a place on the origin, and Sage does not
        )
    for shape in ("large", "small"):
        given, model = on | {"shape": shape}, SHAPES[shape]
        ours = [_sage("step", given), _sage("step", given, "Sage, bf16", precision="bf16")]
        yield row(
            f"step-{shape}",
            model.title,
            [*ours, *_peers("step", given), _products("step", given)],
            [[_faster(3, DGL), _faster(2, FASTEST_PEER)], _NEAR_PRODUCTS],
            _LOSS,
        )
    given = on | {"shape": "pinsage"}
    yield row(
        "step-pinsage",
        SHAPES["pinsage"].title,
        [_sage("step", given), _dgl("step", given)[0]],
        [[_faster(4, DGL)]],
        {"loss": 0.04},  # it learns slowly, so a wider margin would let chance pass
    )
    yield row(
        "export",
        "Layer-wise export",
        [_sage("export", on), _dgl("export", on)[0], _products("export", on)],
        [[_faster(3, DGL)], _NEAR_PRODUCTS],
        {"accuracy": 0.005},
        most_rounds=3,
    )
    # Tuned malloc keeps what is freed, so rows that judge memory leave it as it comes.
    pandas = Contender("pandas + dgl.graph", "dgl_graphs:first_batch", on, "peer", "dgl")
    yield row(
        "first-batch",
        "Parquet to the first batch",
        [_sage("first_batch", on), pandas],
        [[_faster(2, pandas.name), _half_the_memory(pandas.name)]],
        _EDGES,
        most_rounds=3,
    )
    sides = (("Sage", "sage_graphs", "sage", OWN), (DGL, "dgl_graphs", "peer", "dgl"))
    yield row(
        "memory",
        "Training's peak memory",
        [Contender(name, "memory:step", on | {"side": side}, *rest) for name, side, *rest in sides],
        [[_half_the_memory(DGL)]],
        _LOSS,
        most_rounds=1,
        headline=False,
    )


def _retrieval() -> Iterator[Row]:
    implicit = Contender("implicit", "retrieval:implicit_recommend", role="peer", tuned_malloc=True)
    yield Row(
        "recommend-all",
        "Top 20 for every user, Gowalla",
        ("gowalla",),
        [Contender("Sage", "retrieval:sage_recommend"), implicit, _products("recommend", {})],
        [[_faster(2, "implicit")], _NEAR_PRODUCTS],
        {"results": 0.0, "recall": 0.002},
        most_rounds=2,
        headline=True,
    )
    yield Row(
        "similar",
        "One `similar` query, Gowalla",
        ("gowalla",),
        [Contender("Sage", "retrieval:sage_similar"), Contender("bare FAISS", "retrieval:faiss_similar", role="peer")],
        [[Goal("at most 0.2 ms above FAISS", "bare FAISS", allowance=0.0002)]],
        {"summed scores": 1e-4},
    )


def _alone() -> Iterator[Row]:
    def one(trial: str, name: str = "Sage", **given: Any) -> Contender:
        return Contender(name, f"sage_alone:{trial}", given)

    def both_sizes(trial: str) -> tuple[tuple[str, ...], list[Contender]]:
        return tuple(_SHOPS), [one(trial, name, data=data) for data, name in _SHOPS.items()]

    def under(seconds: float) -> list[list[Goal]]:
        return [[Goal(f"{seconds} s", allowance=seconds)]]

    real, small = ("gowalla",), _SHOPS["shop-1m"]
    yield Row("start-help", "`sage --help`", (), [one("cli", verb="--help")], under(0.3))
    yield Row("start-similar", "`sage similar`", real, [one("cli", verb="similar")], under(1))
    yield Row("compile", "First-ever kernel compilation", ("shop-20k",), [one("compilation")], under(20), most_rounds=1)
    growth = [Goal("12× the time", small, 12), Goal("10× the memory", small, 10, measure="peak")]
    yield Row("scale-stages", "Ten times the edges", *both_sizes("stages"), [growth], most_rounds=1)
    growth = [Goal("1.5× the time", small, 1.5)]
    yield Row("scale-step", "The default model's step on ten times the graph", *both_sizes("default_step"), [growth])
    yield Row("ingest", "Ingest", *both_sizes("ingest"), most_rounds=1)
    yield Row("samplers", "Sampling [25, 10]", *both_sizes("samplers"))
    widths = [
        one("aggregators", "100 features", wide=False),
        one("aggregators", f"{WIDE_FEATURES} features", wide=True),
    ]
    yield Row("aggregators", "Supervised step [10, 5] of 256 nodes in fp32, Gowalla", real, widths, most_rounds=1)
    yield Row("recommenders", "Recommender's step at its defaults, Gowalla", real, [one("recommenders")], most_rounds=1)
    sizes = [one("queries", "Gowalla", data="gowalla"), one("queries", _SHOPS["shop-10m"], data="shop-10m")]
    yield Row("queries", "Queries in Python", (*real, "shop-10m"), sizes)
    everyone = [one("cli", verb="recommend")]
    yield Row("recommend-cli", "`sage recommend --all --no-rerank`, Gowalla", real, everyone, most_rounds=1)
    ways = [one("front", "CLI", way="cli"), one("front", "Python", way="python")]
    title, same = "Ingest and 100 steps, Gowalla", {"loss": 0.02}
    yield Row("fronts", title, real, ways, agree=same, most_rounds=1)
    ways = [ways[0], one("front", "two Ray workers", way="ray")]
    yield Row("ray", f"{title}, through Ray", real, ways, agree=same, most_rounds=1)


def _on_gpu() -> Iterator[Row]:
    def sides(trial: str) -> list[Contender]:
        devices = {"Sage": "cuda", "Sage, CPU": "cpu"}
        return [Contender(name, f"on_gpu:{trial}", {"device": it, "precision": "auto"}) for name, it in devices.items()]

    ours, cpu = sides("steps")
    exact = replace(ours, name="Sage, fp32", arguments=ours.arguments | {"precision": "fp32"})
    forms = {"sparse": True, "edge lists": False}
    peers = [Contender(f"PyG, {name}", "pyg_on_gpu:steps", {"sparse": it}, "peer") for name, it in forms.items()]
    real = ("gowalla",)
    yield Row("gpu-steps", "Classifier", tuple(GRAPHS), [ours, exact, cpu, *peers], agree=_LOSS)
    yield Row("gpu-recommenders", "Recommender's step, Gowalla", real, sides("recommenders"), agree={"loss": 0.02})
    title = "Layer-wise export, power-law graph"
    yield Row("gpu-export", title, ("power-law",), sides("export"), agree={"accuracy": 0.005})
    title = "A whole run of the default model, Gowalla"
    yield Row("gpu-run", title, real, sides("whole_run"), agree={"Recall@20": 0.02}, most_rounds=1)


GPU_ROWS = list(_on_gpu())
LIMITS = Row("limits", "The machine's limits", (), [Contender("machine", "limits:machine")])
ROWS = [LIMITS, *(row for graph in GRAPHS for row in _on_graph(graph)), *_retrieval(), *_alone()]
