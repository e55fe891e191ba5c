"""The tables that users give to a published model, read as its job read its own."""

import difflib
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.errors import DataError, QueryError, suggest
from sage.core.files import absolute
from sage.core.sections import IN_MEMORY, Edges, Nodes, as_source
from sage.store.graph import StoredGraph, has_features
from sage.tables.readers import EdgeRows, concat_columns, concat_ids, loosened, read_all_edges, read_id_list, read_nodes
from sage.tables.sources import Source, is_text, match_column

NodeTables = dict[str, tuple[pa.Array, pa.Table]]  # by type: ids, and the columns that are given for them


def open_source(given: Any) -> Source:
    try:
        source = as_source(given)
    except ValueError as error:
        raise QueryError(f"{type(given).__name__} is not a table: {error}.") from None
    return Source(absolute(source) if isinstance(source, str) else source)


def _can_supply(source: Source, columns: list[str], edges: Edges, unfiltered: bool) -> bool:
    if not all(match_column(end.column, columns) for end in (edges.source, edges.target)):
        return False
    # Tables that were given in memory all have one path, so only a filter shows that they were one log.
    return unfiltered or bool(loosened(edges, source).where) if edges.where else edges.path != IN_MEMORY


def by_relation(given: Any) -> dict[str | None, Any]:
    return dict(given) if isinstance(given, Mapping) else {} if given is None else {None: given}


def read_edge_tables(
    graph: StoredGraph, given: Any, dropped: dict[str, Counter[str]] | None = None, identities: bool = False
) -> dict[str, EdgeRows]:
    """By relation. A table with no relation named is the predicted one's, and any other's that read the same log.

    Rows left out are counted in `dropped`. With `identities`, only what tells edges apart is read.
    """
    job, found = graph.job, {}
    for name, table in by_relation(given).items():
        if name is not None and name not in job.edges:
            raise QueryError(f"There is no relation {name!r}. {suggest(name, job.edges)}")
        source, main = open_source(table), job.edges[name or job.predicted]
        columns = source.head([main.source.column, main.target.column]).table.column_names
        for other, edges in job.edges.items():
            same_log = name is None and edges.path == main.path and other not in by_relation(given)
            if edges is not main and not (same_log and _can_supply(source, columns, edges, identities)):
                continue
            edges = loosened(edges.model_copy(update={"weight": None, "features": {}} if identities else {}), source)
            widths = graph.edge_transforms(other).widths if has_features(graph.relations[other]) else None
            counts = None if dropped is None else dropped.setdefault(other, Counter())
            found[other] = read_all_edges(source, edges, graph.text_types, widths, counts)
    return found


def check_by_type(graph: StoredGraph, given: Any, name: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise QueryError(f"`{name}` maps node types to tables, such as {{{graph.job.candidate_type!r}: table}}.")
    return {graph.check_type(node_type): table for node_type, table in (given or {}).items()}


def _warn_of_near_misses(source: Source, nodes: Nodes) -> None:
    """A table may have columns that the job does not name, but one that nearly names a missing one is a slip."""
    given = source.head([nodes.id, *nodes.columns]).table.column_names
    used = {match_column(name, given) for name in (nodes.id, *nodes.columns)}
    unused = [name for name in given if name not in used]
    for name in (name for name in nodes.columns if not match_column(name, given)):
        if close := difflib.get_close_matches(name, unused, n=1, cutoff=0.7):
            warnings.warn(f"{source.place}: the column {close[0]!r} is not read. Did you mean {name!r}?", stacklevel=2)


def read_node_tables(graph: StoredGraph, given: Any, whole: bool = False) -> NodeTables:
    """The features that the tables have and, if `whole`, their other columns too."""
    found = {}
    for name, table in check_by_type(graph, given, "nodes").items():
        nodes = graph.job.nodes.get(name) or Nodes(path="", id=graph.job.id_column(name))
        nodes = nodes if whole else nodes.model_copy(update={"keep": [], "label": None, "split": None})
        source, widths = open_source(table), graph.node_transforms(name).widths
        texts = {it.name for it in graph.node_schema(name) if is_text(it.type)} if nodes.columns else set()
        _warn_of_near_misses(source, nodes)
        batches = list(read_nodes(source, nodes, name in graph.text_types, partial=True, widths=widths, texts=texts))
        ids = concat_ids([ids for _, ids, _ in batches])
        counts = ids.value_counts()
        if len(counts) < len(ids):
            twice = counts.field("values")[int(np.argmax(counts.field("counts")))]
            raise DataError(f"{source.place}: the id {twice.as_py()!r} is listed twice. Keep one row for each node.")
        found[name] = ids, concat_columns([pa.table(columns) for *_, columns in batches])
    return found


def read_listed_ids(graph: StoredGraph, node_type: str, table: Any) -> pa.Array:
    """From the type's id column, or else the column that names it in an edge table, or else `id`."""
    source, job = open_source(table), graph.job
    ends = [end.column for edges in job.edges.values() for end in (edges.source, edges.target) if end.type == node_type]
    names = [job.id_column(node_type), *ends, "id"]
    columns = source.head(names).table.column_names
    column = next((name for name in names if match_column(name, columns)), names[0])
    return read_id_list(source, column, node_type in graph.text_types)
