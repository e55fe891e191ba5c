"""Labels for whole graphs."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from sage.core.errors import QueryError
from sage.query.predictions import nodes as stored
from sage.query.published import Published
from sage.query.results import is_table


def predict(
    published: Published, given: Any, *, edges: Any = None, features: Any = None, k: int | None = None
) -> pa.Table:
    """`id, label, score` for the stored graphs, all or by id, or for new ones.

    New graphs are a table of their nodes, which also says which graph each is in, and their `edges`. They stand apart
    from the stored graphs even where ids are the same. `features` has tables for other types, such as the graphs'.
    """
    job, name = published.job, published.job.candidate_type
    if not is_table(given):
        if edges is not None or features is not None:
            raise QueryError("Edges and features describe new graphs. Also give a table of their nodes.")
        return stored.predict(published, given, k=k)
    membership, inner = job.memberships[0], [it for it in job.edges if it not in job.memberships]
    edges = dict(edges) if isinstance(edges, Mapping) else {} if edges is None else {None: edges}
    if None in edges:
        edges[inner[0]] = edges.pop(None)
    if not edges.keys() - set(job.memberships):
        raise QueryError(f"New graphs need their {inner[0]} edges. Add --edges FILE, or leave out the table of nodes.")
    if not isinstance(features, Mapping | None) or None in (features or {}):
        raise QueryError(f"Give features by node type, as in {name}=FILE.")
    tables = {job.edges[membership].source.type: given, **(features or {})}
    described = {node_type: table for node_type, table in tables.items() if node_type in job.nodes}
    found = published.embed("logits", [name], {membership: given, **edges}, described, all_new=True)
    nothing = published.catalogue(name).ids[:0], published.vectors("logits", name)[:0]
    ids, logits = found.get(name, nothing)
    return stored.labelled(published, ids, logits, k)
