"""A job from a few flags, with what was inferred said aloud."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sage.core.errors import DataError, suggest
from sage.core.files import absolute
from sage.tables.sources import Rows, Source, is_list, is_text, match_column
from sage.tables.values import Values

_RESULT_COLUMNS = {"query", "rank", "id", "score"}
_BOOKKEEPING = r"column\d+|Unnamed: \d+|__index_level_\d+__|_id|_index"


def _feature(values: pa.Array) -> str | dict[str, str] | None:
    values = values.drop_null()
    kind = values.type
    if not len(values):
        return None
    if is_list(kind):
        if pa.types.is_nested(kind.value_type):
            return None
        even = len(pc.list_value_length(values).unique()) == 1
        return "vector" if even and pa.types.is_floating(kind.value_type) else "tags"
    if pa.types.is_boolean(kind):
        return "category"
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "number"
    if not is_text(kind):
        return None

    def share(pattern: str) -> float:
        return float(pc.mean(pc.match_substring_regex(values, pattern).cast(pa.int8())).as_py())

    if share(r"^\[[-+\d\s,.eE]*\.[-+\d\s,.eE]*\]$") == 1:
        return "vector"
    if share(r"^\[.*\]$") == 1:
        return "tags"
    for separator in "|;,":
        terms = pc.split_pattern(values, separator).flatten()
        if share(re.escape(separator)) > 0.2 and len(terms.unique()) < 0.3 * len(terms):
            return {"kind": "tags", "separator": separator}
    if len(values.unique()) < 0.3 * len(values) and share(r"(\S+\s+){4}") < 0.5:
        return "category"
    return "text" if share(r"\s") > 0.2 else None


def _id_names(edge_column: str, node_type: str) -> list[str]:
    return [edge_column, "id", f"{node_type}_id", f"{node_type}id", node_type]


def _id_column(rows: Rows, edge_column: str, node_type: str) -> str:
    names = rows.table.column_names
    for name in _id_names(edge_column, node_type):
        if found := match_column(name, names):
            return found
    raise DataError(
        f"{rows.place}: no column is called {edge_column!r} or 'id'. Rename the id column, or name it with "
        f"--set nodes.{node_type}.id=COLUMN. {suggest(edge_column, names)}"
    )


def _draft_nodes(path: str, node_type: str, edge_column: str, id_column: str | None, notes: list[str]) -> Any:
    rows = Source(absolute(path)).head([id_column] if id_column else _id_names(edge_column, node_type))
    reader = Values()
    id_column = (match_column(id_column, rows.table.column_names) or id_column) if id_column else None
    id_column = id_column or _id_column(rows, edge_column, node_type)
    features, keep = {}, []
    for name in rows.table.column_names:
        if name == id_column or re.fullmatch(_BOOKKEEPING, name):
            continue
        values = reader.typed(rows, name)
        feature = _feature(values)
        if feature == "number" and re.search(r"(^|_)id$|Id$|ID$", name):
            feature = "category" if len(values.unique()) < 0.3 * len(values) else None
        if feature:
            features[name] = feature
        if feature != "vector" and name not in _RESULT_COLUMNS:
            keep.append(name)
        kind = f"tags split at {feature['separator']!r}" if isinstance(feature, dict) else feature
        notes.append(f"{node_type}.{name}: {kind or 'not a feature'}{', shown in results' * (name in keep)}")
    return {"path": absolute(path), "id": id_column, "features": features, "keep": keep}


def draft_job(
    edges: str,
    source: str,
    target: str,
    time: str | None,
    weight: str | None,
    items: str | None,
    item_id: str | None = None,
) -> tuple[dict[str, Any], list[str]]:
    """The job's settings, and one note for each inference."""
    columns = {key: name for key, name in {"time": time, "weight": weight}.items() if name}
    next(Source(absolute(edges)).read([source, target, *columns.values()]))
    ends = {"source": {"type": "user", "column": source}, "target": {"type": "item", "column": target}}
    notes = [f"recommend items ({target}) to users ({source}), with a split {'by time' if time else 'at random'}"]
    nodes = {"nodes": {"item": _draft_nodes(items, "item", target, item_id, notes)}} if items else {}
    odd_rows = {"missing_ids": "skip"} | ({"negative_weights": "skip"} if weight else {})
    notes.append(f"rows without an id{' or with a negative weight' * bool(weight)} are counted and left out")
    relation = {"path": absolute(edges), **ends, **columns, **odd_rows}
    return {"task": "recommend", **nodes, "edges": {"interacted": relation}}, notes
