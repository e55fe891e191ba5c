"""The results as Markdown."""

from typing import Any

from bench.live.filters import QUERIES, SHARES

_METHOD = """# Updates, filters and the server

Made by `python -m bench.live`, on two CPU cores.

The model is the default one, 128 wide, trained for 8 epochs on a synthetic shop: 1,000,000 items, 500,000 users and
10,000,000 power-law edges, four in five of them inside one of 500 planted communities. Vectors with such clear groups
suit an inverted index. On yours, `sage info` shows the effort that the same recall took."""


def _table(head: list[str], rows: list[list[Any]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [head, ["---"] * len(head), *rows])


def _updates(results: dict[str, Any]) -> list[str]:
    stages, drift = results["full_export"], results["drift"]
    full = stages["export"] + stages["index"]
    names = {"python": "`model.update`", "command": "`sage update`, start to exit"}
    times = [
        [names[how], it["count"], f"{it['median']:.2f}", f"{it['most']:.2f}", f"{it['median'] / full:.1%}"]
        for how, it in results["updates"]["seconds"].items()
    ]
    recalls = [
        [
            name,
            *(f"{drift[it][name]:.4f}" for it in ("updated", "fresh")),
            f"{drift['updated'][name] / drift['fresh'][name] - 1:+.2%}",
        ]
        for name in drift["fresh"]
    ]
    return [
        "## Updates",
        "100 updates in a row, each of 1,000 edges with ten new users and ten new items. The slowest merge deltas.\n"
        f"A full export takes {stages['export']:.1f} s and its indexes {stages['index']:.1f} s. A whole compaction, "
        f"with the graph and the re-ranker's tables, takes {sum(stages.values()):.1f} s.",
        _table(["", "Updates", "Median, s", "Slowest, s", "Median, of an export and its indexes"], times),
        f"New items are {'' if results['updates']['new_nodes_found'] else 'not '}found, with the vectors that `embed` "
        "gave them. This is Recall@20 of held-out edges after those updates, for 10,000 users of all, and for up to "
        "as many whom an update named:",
        _table(["Users", "Updated", "Fresh export", "Difference"], recalls),
    ]


def _filters(found: dict[str, Any]) -> list[str]:
    cells = {key: f"{it['recall']:.3f} ({it['milliseconds']:.2f} ms)" for key, it in found["rows"].items()}
    kinds = {"similar": "`similar`", "recommend": "`recommend`, vectors alone"}
    indexes = "; ".join(f"{name}: {it}" for name, it in found["indexes"].items())
    return [
        "## Filters",
        f"Recall@10 against exact search, and the time of one query in Python, over {QUERIES} random queries.\n"
        f"The filter is on a random column, and has been used before. The indexes are {indexes}.",
        _table(
            ["Items that pass", *(f"{100 * it:g}%" for it in SHARES)],
            [[title, *(cells[f"{kind} {it}"] for it in SHARES)] for kind, title in kinds.items()],
        ),
    ]


def _server(results: dict[str, Any]) -> list[str]:
    loads = results["server"] | {f"similar, through {results['switches']['versions']} versions": results["switches"]}
    rows = [
        [name, f"{it['rate']:,}", f"{it['requests']:,}", it["failed"], f"{it['p50']:.1f}", f"{it['p99']:.1f}"]
        for name, it in loads.items()
    ]
    return [
        "## The server",
        "An open-loop client on the same two cores asks for uniformly drawn ids, with k = 10; a history has five\n"
        "items. Latency counts from when a request was due. Sage caches no response. In the last row, the updates\n"
        "that publish the versions run on those cores too.",
        _table(["Query", "A second", "Requests", "Failed", "p50, ms", "p99, ms"], rows),
    ]


def markdown(results: dict[str, Any]) -> str:
    return "\n\n".join([_METHOD, *_updates(results), *_filters(results["filters"]), *_server(results)]) + "\n"
