"""The results as Markdown."""

from collections.abc import Iterable, Iterator
from typing import Any

from sage.core.memory import readable_size as size

Result = dict[str, Any]


def _table(*lines: Iterable[Any]) -> str:
    rows = [list(map(str, line)) for line in lines]
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def _recall(figures: Result) -> str:
    return f"{figures['mean']:.4f} ± {figures['interval']:.4f}"


def _whole_run(run: Result) -> Iterator[str]:
    shop, nodes = run["shop"], run["nodes"]
    hub = f" One item has {shop['hub']:.0%} of the edges." if shop["hub"] else ""
    limit = (
        f" The run is in a cgroup of {size(run['cgroup'])}, which counts the page cache too." if run["cgroup"] else ""
    )
    yield (
        f"{shop['edges']:,} edges, {nodes['user']:,} users and {nodes['item']:,} items, with "
        f"{'text' if shop['text_ids'] else 'integer'} ids.{hub} The default model, at width 64, trains for one epoch: "
        f"{' and '.join(f'{it:,}' for it in run['steps'])} steps.{limit}"
    )
    stages = [(it["name"], f"{it['seconds']:,.0f}", size(it["peak_bytes"])) for it in run["stages"]]
    queries = [(f"then `{name}`", f"{it['seconds']:.1f}", size(it["memory"])) for name, it in run["queries"].items()]
    whole = ("**the whole command**", f"{run['seconds']:,.0f}", size(run["memory"]))
    yield _table(["Stage", "Seconds", "Peak memory"], *stages, whole, *queries)
    indexes = "; ".join(
        f"{name} is {it['kind']}, with recall {it['recall']:.3f}" for name, it in run["indexes"].items()
    )
    yield (
        f"Disk peaks at {(run['input'] + run['disk']) / 1e9:.1f} GB, of which the input is {run['input'] / 1e9:.1f}. "
        f"Recall@20 on {run['recall']['users']:,} users, with 95% intervals, is {_recall(run['recall']['model'])}; "
        f"popularity has {_recall(run['recall']['popularity'])}. Indexes: {indexes}."
    )


def _workers(result: Result) -> Iterator[str]:
    yield "Examples a second over the second half of a run. Each worker has one core, which shards share with it."
    lines = []
    for model, rates in result.items():
        one, two, sharded, doubled = rates.values()
        ratios = (f"{two / one:.2f}× one", f"{sharded / two:.0%} of replicated", f"{doubled / one:.2f}× one")
        lines.append(
            [
                model,
                f"{one:,.0f}",
                *(f"{it:,.0f} ({ratio})" for it, ratio in zip((two, sharded, doubled), ratios, strict=True)),
            ]
        )
    yield _table(["", *rates], *lines)


def _hosts(run: Result) -> Iterator[str]:
    yield (
        f"{run['edges']:,} edges go from and to SeaweedFS's S3, through `sage submit` to hosts that lack Sage. "
        "Each host is a set of namespaces with its own folders, and the three share this machine's cores. "
        "`graph.memory: 128MiB` makes `placement: auto` shard the graph; two workers train."
    )
    share = "{:.1%}".format
    lines = [
        (
            host,
            share(it["cached"] / 2 / run["edges"]),
            share(it["in files"] / 2 / run["edges"]),
            size(it["memory"]),
            size(it["disk"]),
        )
        for host, it in enumerate(run["hosts"])
    ]
    yield _table(["Host", "Lists in its cache", "Lists in its copies of files", "Peak memory", "Peak disk"], *lines)
    recalls = [f"{_recall(it['model'])} for the {name}" for name, it in run["recall"].items()]
    yield (
        f"{run['equal samples']} of {run['steps']['one process']} steps draw the samples that one process does. "
        f"Recall@20 is {' and '.join(recalls)}. `recommend --all --address` answers {run['users']['answered']:,} of "
        f"{run['users']['stored']:,} users."
    )


def _kills(result: Result) -> Iterator[str]:
    jobs = result["jobs"]
    good = sum(kill["hit"] and kill["finished"] and job["every node once"] for job in jobs for kill in job["kills"])
    yield (
        f"{good} of {sum(job['planned'] for job in jobs)} kills end in a published model that exports every node "
        "exactly once. Each job is sharded on the three hosts and suffers its kills in turn, by SIGKILL at a seeded "
        "moment after the stage is announced. A killed host is replaced, and a killed driver's job is submitted again."
    )
    lines = [
        (
            ", ".join(f"{it['kind']} in {it['stage']}" for it in job["kills"]),
            job["every node once"],
            f"{job['recall'] or 0:.4f}",
        )
        for job in jobs
    ]
    yield _table(["Killed", "Every node once", "Recall@20"], *lines)


def _plans(results: Result) -> Iterator[str]:
    yield (
        "Each cell has the estimate from the files, the measured figure and their ratio; on a cluster, the fullest "
        "host's. The estimator's constants were set from these runs, so expect more error on others."
    )
    lines = []
    for name, plan in results["plans"].items():
        if run := results.get(name):
            seen = {key: max(it[key] for it in run.get("hosts", [run])) for key in ("memory", "disk")} | {
                "seconds": run["seconds"]
            }
            shown = {"seconds": "{:,.0f} s".format, "memory": size, "disk": size}
            cells = [
                f"{show(plan[key])} / {show(seen[key])} ({plan[key] / seen[key]:.2f})" for key, show in shown.items()
            ]
            lines.append([_SECTIONS[name][0], *cells])
    yield _table(["Run", "Time", "Memory", "Disk"], *lines)


_SECTIONS = {
    "billion": ("A billion edges on one machine", _whole_run),
    "small-memory": ("200 million edges with `graph.memory: 2GiB`", _whole_run),
    "workers": ("Workers and shards", _workers),
    "hosts": ("Three hosts", _hosts),
    "kills": ("Kills", _kills),
}


def markdown(results: Result) -> str:
    parts = [
        "# Scale",
        f"Made by `python -m bench.scale`, which needs root, on: {results['machine']}. The graphs are synthetic: "
        "degrees follow a power law, and four in five edges stay in a planted community. Memory is anonymous and "
        "shared memory, without mapped files.",
    ]
    for name, (title, describe) in _SECTIONS.items():
        parts += [f"## {title}", *(describe(results[name]) if name in results else ["Not run."])]
    parts += ["## `sage plan` against these runs", *(_plans(results) if "plans" in results else ["Not run."])]
    return "\n\n".join(parts) + "\n"
