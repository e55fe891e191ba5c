"""From a change to a delta: the graph's new parts, and the states of the nodes that they touch."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sage.core.ragged import is_in
from sage.inference.indexing import index_delta
from sage.query.additions import Request, embedding_request, feature_table
from sage.query.published import Published
from sage.query.updates.changes import Change
from sage.query.updates.removals import counted, removal
from sage.retrieval.covisits import item_signals
from sage.store import parts, versions
from sage.store.deltas import POSITION, Delta, merged, to_merge, vector_table
from sage.store.kinds import counted_at
from sage.store.live import LiveGraph
from sage.store.versions import Version
from sage.store.window import EXPIRED, cutoffs
from sage.tables.sources import without_nanoseconds

Counts = dict[str, dict[str, int]]  # such as {"edges added": {"rated": 5}}
_NONE = np.empty(0, np.int64)


def summed(first: Counts, second: Counts) -> Counts:
    return {key: dict(Counter(first.get(key)) + Counter(second.get(key))) for key in first | second}


@dataclass(frozen=True)
class Plan:
    """`graph` has lost what the change removes, and `request` is what it adds. `dropped` is as in Change."""

    change: Change
    graph: LiveGraph
    request: Request
    counts: Counts
    dropped: dict[str, Counter[str]]


def _latest_times(graph: LiveGraph, change: Change) -> dict[str, float]:
    latest = dict(graph.latest_times)
    met = [(name, float(it.times.max())) for name, it in change.edges.items() if it.times is not None and len(it)]
    for name, time in [*met, *change.latest.items()]:
        latest[name] = max(latest.get(name, -np.inf), time)
    return latest


def _changed_nodes(graph: LiveGraph, request: Request) -> Counter[str]:
    changed = Counter[str]()
    for chunk in request.described:
        name, known = chunk.node_type, chunk.positions[chunk.positions < graph.num_nodes]
        before, after = graph.node_rows(name, graph.rows(name, known)), request.columns[name][: len(known)]
        if len(known) and not before.cast(after.schema).equals(after):
            rows = ([it.cast(without_nanoseconds(it.type)) for it in table.columns] for table in (before, after))
            olds, news = (pa.table(it, before.column_names).to_pylist() for it in rows)
            changed[name] = sum(old != new for old, new in zip(olds, news, strict=True))
    return +changed


def planned(graph: LiveGraph, change: Change) -> Plan:
    """What a change comes to. With no counts, the graph has it already."""
    latest, base = _latest_times(graph, change), graph.base
    limits, edges = cutoffs(graph.job, latest), dict(change.edges)
    dropped = {name: Counter(reasons) for name, reasons in change.dropped.items()}
    for name in limits.keys() & edges.keys():
        if (times := edges[name].times) is not None:
            edges[name] = edges[name].filter(times >= limits[name])
            dropped.setdefault(name, Counter())[EXPIRED] += len(times) - len(edges[name])
    gone = removal(graph, change, limits)
    clock = {"latest": pa.table({"relation": list(latest), "time": list(latest.values())})}
    after = LiveGraph(base, [*graph.deltas, Delta(gone.tables | clock)])
    request = embedding_request(after, edges, change.nodes, gone.touched)
    added, replaced = Counter[str](), Counter[str]()
    for chunk, found in zip(request.chunks, request.merged, strict=True):
        for total, columns in ((added, found.added), (replaced, found.replaced)):
            types = np.full(len(columns["owners"]), base.layout.type_number(chunk.node_type))
            total += counted(
                list(base.relations), counted_at(base.job, base.relations, columns["owners"], types, columns)
            )
    counts = {
        "edges added": added,
        "edges removed": gone.edges + replaced,
        "nodes added": +Counter(
            {name: int((it.positions >= graph.num_nodes).sum()) for name, it in request.named.items()}
        ),
        "nodes changed": _changed_nodes(after, request),
        "nodes removed": gone.nodes,
    }
    return Plan(
        replace(change, edges=edges, latest=latest),
        after,
        request,
        {key: dict(it) for key, it in counts.items() if it},
        dropped,
    )


def _graph_tables(plan: Plan) -> dict[str, pa.Table]:
    graph, request, tables = plan.graph, plan.request, dict[str, pa.Table]()
    added = [pa.table({"type": np.empty(0, np.int16), "key": np.empty(0, np.uint64)})]
    for name, named in request.named.items():
        new = np.flatnonzero(named.positions >= graph.num_nodes)
        new = new[np.argsort(named.positions[new])]
        tables[f"ids/{name}"] = pa.table({parts.ID: named.ids.take(new)})
        number = graph.base.layout.type_number(name)
        added.append(pa.table({"type": np.full(len(new), number, np.int16), "key": named.keys[new]}))
    for chunk in request.described:
        if (columns := request.columns[chunk.node_type]).num_columns:
            tables[f"nodes/{chunk.node_type}"] = columns.append_column(POSITION, [chunk.positions.astype(np.int64)])
    first = graph.feature_rows
    for name in request.edge_features:
        rows = plan.change.edges[name]
        table = feature_table(graph.base.edge_transforms(name), rows.features, len(rows)).drop_columns("_")
        tables[f"edge-features/{name}"] = table.append_column("_row", [np.arange(first, first := first + len(rows))])
    if request.merged:
        tables["edges"] = pa.concat_tables(pa.table(it.added) for it in request.merged)
        tables["dropped"] = pa.table({"number": np.concatenate([it.replaced["number"] for it in request.merged])})
    return tables | {"added": pa.concat_tables(added)}


def _state_tables(published: Published, plan: Plan) -> dict[str, pa.Table]:
    """The vectors of every node touched, and the inner states of those that their neighbours see afresh."""
    request, graph, tables = plan.request, plan.graph, dict[str, pa.Table]()
    if not request.chunks:
        return tables
    states = published.compute(request)
    for name, values in states.fresh.items():
        kept = states.computed[name] & ("/" in name or is_in(states.positions, request.shared))
        tables[f"states/{name}"] = vector_table(states.positions[kept], values[kept])
    if request.edge_features:
        gates = published.new_gates(request)[:-1]
        tables["gates"] = pa.table(
            {"gate": pa.FixedSizeListArray.from_arrays(gates.ravel(), math.prod(gates.shape[1:]))}
        )
    for chunk in request.chunks:
        if chunk.node_type == graph.job.candidate_type and graph.job.task == "recommend":
            lists = chunk.lists.of_relations(graph.base.predicted_codes(at_source=False))
            tables["signals"] = vector_table(chunk.positions, item_signals(lists, published.clock).T)
    return tables


def applied(published: Published, plan: Plan, change: str, number: int) -> Version:
    """The version with this plan's delta, stored for version `number`. `change` names the change's segment."""
    version, graph = published.version, plan.graph
    deltas = [
        *graph.deltas[:-1],
        merged([graph.deltas[-1], Delta(_graph_tables(plan) | _state_tables(published, plan))]),
    ]
    count, segment = to_merge(deltas), versions.new_segment(published.output, "deltas", number)
    delta = merged(deltas[-count:]) if count > 1 else deltas[-1]
    delta.write(segment)
    segment.finish({"bytes": delta.size, "indexes": index_delta(graph.base, published.segment, delta, segment)})
    return version | {
        "deltas": [*version["deltas"][: len(deltas) - count], segment.name],
        "changes": [*version["changes"], change],
        **{key: summed(version[key], plan.counts) for key in ("since_export", "since_training")},
    }
