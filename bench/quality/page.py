"""The results as Markdown."""

from collections.abc import Callable, Iterable, Sequence
from statistics import mean

from bench.quality.results import Result
from bench.quality.rows import COLD_K, COLD_ROWS, MAIN_ROWS, ROWS
from bench.quality.scoring import K
from bench.quality.sets import REAL_SETS

Seeds = dict[str, Result]
Results = dict[str, dict[str, Seeds]]
PENDING = "not run"

_METHOD = f"""\
Made by `python -m bench.quality`; `quality.json` has every seed's figures.

Sage gets only the train edges and the features of their items, and is scored outside Sage from the file that
`sage recommend --all` writes. Gowalla has its published split. MovieLens and Online Retail are cut at one moment,
with the last tenth as the test, and CiteULike holds out a random tenth of its pairs. Users with a history are scored
over the whole catalogue, less the items that they have seen. ALS, item-kNN and EASE read who had what, without times,
weights or features; each is tuned on a tenth carved from train in the same way, and refitted. Gowalla's ALS has the
best settings known for it. The recipes have the settings in `pipelines/`, untuned.

Cells are Recall@{K} / NDCG@{K}. "n/a" means that the set lacks what the row removes or needs."""


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def _mean(seeds: Seeds, key: str, form: str = ".4f") -> str:
    return format(mean(result[key] for result in seeds.values()), form) if seeds else PENDING


def _cell(seeds: Seeds) -> str:
    if any("not_applicable" in result for result in seeds.values()):
        return "n/a"
    if not seeds or any("not_run" in result for result in seeds.values()):
        return PENDING
    return f"{_mean(seeds, 'recall')} / {_mean(seeds, 'ndcg')}"


def _line(title: str, sets: dict[str, Seeds]) -> list[str]:
    counts = sorted({len(seeds) for seeds in sets.values()})
    return [title, *(_cell(sets.get(name, {})) for name in REAL_SETS), " or ".join(map(str, counts))]


def _main(results: Results) -> str:
    lines = [_line(row.title, results.get(name, {})) for name, row in MAIN_ROWS.items()]
    default = results.get("default", {})
    vectors = {name: {seed: it["vectors"] for seed, it in seeds.items()} for name, seeds in default.items()}
    lines.insert(1, _line("… vectors alone (`--no-rerank`)", vectors))
    users = [_mean(results.get("popularity", {}).get(name, {}), "users", ",.0f") for name in REAL_SETS]
    return _table(["", *REAL_SETS, "Seeds"], [*lines, ["*Users scored*", *users, ""]])


def _settings(results: Results) -> str:
    def words(seeds: Seeds) -> str:
        result = next(iter(seeds.values()), {})
        chosen = ", ".join(f"{key} {value:g}" for key, value in result.get("settings", {}).items())
        return chosen or ": ".join(filter(None, [PENDING, result.get("not_run")]))

    lines = [
        [ROWS[row].title, *(words(results.get(row, {}).get(name, {})) for name in REAL_SETS)]
        for row in ("als", "item-knn", "ease")
    ]
    return "## What the baselines' tuning chose\n\n" + _table(["", *REAL_SETS], lines)


def _study(results: Results, row: str, about: str, columns: dict[str, Callable[[Seeds], str]]) -> str:
    found = results.get(row, {})
    lines = [
        [name, *(cell(found[name]) if name in found else PENDING for cell in columns.values())]
        for name in ROWS[row].sets
    ]
    return f"## {ROWS[row].title}\n\n{about}\n\n{_table(['', *columns], lines)}"


def _column(key: str, form: str = ".4f") -> Callable[[Seeds], str]:
    return lambda seeds: _mean(seeds, key, form)


def _reported(seeds: Seeds) -> str:
    reported = {seed: result["reported"] for seed, result in seeds.items()}
    return f"{_mean(reported, 'mean')} ± {_mean(reported, 'interval')}"


def _cold(results: Results) -> str:
    found = {row.title: results.get(name, {}).get("citeulike", {}) for name, row in COLD_ROWS.items()}
    lines = [[title, _mean(seeds, "recall"), str(len(seeds))] for title, seeds in found.items()]
    return (
        "## Items with no edges\n\nCiteULike's `test_cold` papers, ranked among themselves with `--only`. "
        "Readers wrote the tags, which flatters the rows that use them.\n\n"
        + _table(["", f"Recall@{COLD_K}", "Seeds"], lines)
    )


def markdown(results: Results) -> str:
    speed = _study(
        results,
        "speed",
        "`sage run` from start to exit, with its tuning, refit and report, against one fit of 256-factor ALS just "
        "before it. Both may use every core.",
        {
            "Sage, s": _column("seconds", ".0f"),
            "ALS, s": _column("als_seconds", ".1f"),
            "Ratio": _column("times", ".1f"),
        },
    )
    unseen = _study(
        results,
        "unseen-users",
        f"Recall@{K} of a random tenth of the users: trained on, and then left out and queried with `--histories`.",
        {
            "Trained on": _column("trained_on"),
            "Left out": _column("recall"),
            "Share": _column("share", ".1%"),
            "Seeds": lambda seeds: str(len(seeds)),
        },
    )
    chance = _study(
        results,
        "chance",
        f"Recall@{K} where there is nothing to learn. A figure clearly above chance would mean a leak.",
        {"Chance": _column("chance"), "Sage's own report": _reported, "Scored outside": _column("recall")},
    )
    parts = ["# Quality", _METHOD, _main(results), speed, unseen, _cold(results), chance, _settings(results)]
    return "\n\n".join(parts) + "\n"
