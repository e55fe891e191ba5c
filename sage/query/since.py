"""How the vectors of one version differ from another's."""

import numpy as np
import pyarrow as pa

from sage.core.threads import ranges
from sage.query.published import Published
from sage.tables.readers import concat_ids


def _suspects(published: Published, name: str, node_type: str, same_export: bool) -> pa.Array:
    graph, patch = published.live, published.state(name).patch
    if not same_export:
        return graph.ids(node_type)
    removed = graph.removed[graph.type_numbers(graph.removed) == graph.base.layout.type_number(node_type)]
    return graph.ids(node_type).take(
        graph.rows(node_type, np.append(patch.latest.positions, removed) if patch else removed)
    )


def differences(now: Published, then: Published, space: str, node_type: str) -> tuple[np.ndarray, pa.Array]:
    """The rows whose vectors are new or changed, and the ids that are gone."""
    name = f"{space}/{node_type}"
    if name not in then.segment.manifest["states"]:
        return now.live.order(node_type), now.live.ids(node_type)[:0]
    same_export = now.version["model"] == then.version["model"]
    ids = concat_ids([_suspects(it, name, node_type, same_export) for it in (now, then)]).unique()
    rows, earlier = now.live.find(node_type, ids), then.live.find(node_type, ids)
    changed, both = rows >= 0, np.flatnonzero((rows >= 0) & (earlier >= 0))
    after, before = now.vectors(space, node_type), then.vectors(space, node_type)
    for start, stop in ranges(len(both), 1 << 16) if after.shape[1] == before.shape[1] else ():
        at = both[start:stop]
        changed[at] = (after[rows[at]] != before[earlier[at]]).any(axis=1)
    return np.sort(rows[changed]), ids.filter((rows < 0) & (earlier >= 0))
