"""Checked rows of edge and node tables, as a job describes them."""

import json
from collections import Counter
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sage.core.errors import DataError, JobError
from sage.core.sections import Edges, Feature, Nodes
from sage.tables.expressions import Condition
from sage.tables.ids import missing_ids, read_ids
from sage.tables.pretrained import encode_text, encoded_column
from sage.tables.sources import Rows, Source, is_list, is_text, match_column, python_values
from sage.tables.transforms import split_tags
from sage.tables.values import Values, trimmed


@dataclass(frozen=True)
class EdgeRows:
    sources: pa.Array
    targets: pa.Array
    times: np.ndarray | None
    weights: np.ndarray | None
    features: pa.Table | None
    relations: pa.Array | None = None  # as text, for triples

    def __len__(self) -> int:
        return len(self.sources)

    def filter(self, keep: np.ndarray) -> EdgeRows:
        def kept(values: Any) -> Any:
            return values if values is None else values[keep] if isinstance(values, np.ndarray) else values.filter(keep)

        return self if keep.all() else EdgeRows(*map(kept, vars(self).values()))


class _Columns:
    """Reads features and other columns into the form that the store keeps."""

    def __init__(
        self, features: dict[str, Feature], widths: dict[str, int] | None = None, texts: Container[str] = ()
    ) -> None:
        self.features, self.values, self._widths, self._texts = features, Values(), dict(widths or {}), texts

    def read(self, rows: Rows, names: list[str]) -> dict[str, pa.Array]:
        columns = {}
        for name in names:
            feature, kind = self.features.get(name), rows.table[name].type
            if feature and pa.types.is_nested(kind.value_type if is_list(kind) else kind):
                raise DataError(f"{rows.place}: column {name!r} holds {kind}, not {feature.kind}. Leave it out.")
            if feature and feature.kind == "vector":
                columns[name] = self.values.vectors(rows, name, self._widths.get(name))
                self._widths[name] = pc.max(pc.list_value_length(columns[name])).as_py() or self._widths.get(name, 0)
            elif feature and feature.kind == "number":
                numbers = self.values.numbers(rows, name)
                if np.isinf(numbers).any():
                    raise rows.error(name, np.isinf(numbers), "{} is not finite. Fix it, or leave it empty.")
                typed = self.values.typed(rows, name)
                columns[name] = typed if pa.types.is_integer(typed.type) else pa.array(numbers, from_pandas=True)
            elif feature and feature.kind in ("text", "tags"):
                columns[name] = trimmed(rows, name)
                if feature.encoder:
                    columns[encoded_column(name)] = encode_text(columns[name], feature.encoder)
            elif name in self._texts and name in rows.untyped:
                columns[name] = trimmed(rows, name)
            else:
                columns[name] = self.values.typed(rows, name)
        return columns


def _meets(condition: Condition, rows: Rows, edges: Edges, values: Values) -> np.ndarray:
    formats = {edges.time: edges.time_format}
    typed = {name: values.typed(rows, name, formats.get(name)) for name in condition.columns}
    try:
        return condition.holds(pa.table(typed) if typed else rows.table)
    except JobError as error:
        # A column of codes can look like numbers in one file, and still be compared with text.
        for name in rows.untyped.intersection(typed):
            with suppress(JobError):
                return condition.holds(pa.table(typed | {name: trimmed(rows, name)}))
        raise JobError(f"{rows.place}: {error}") from None


def read_edges(
    source: Source, edges: Edges, text_types: set[str], dropped: Counter[str], widths: dict[str, int] | None = None
) -> Iterator[EdgeRows]:
    """Ids of the types in `text_types` come as text. Rows left out are counted in `dropped`, by reason."""
    condition = Condition(edges.where, JobError) if edges.where else None
    ends = (edges.source, edges.target)
    features, time = list(edges.features), edges.time
    names = [
        *(end.column for end in ends),
        edges.relation,
        time,
        edges.weight,
        *features,
        *(condition.columns if condition else []),
    ]
    columns = _Columns(edges.features, widths)
    for rows in source.read(list(dict.fromkeys(name for name in names if name))):
        if condition and len(rows.table):
            rows = _keep(rows, _meets(condition, rows, edges, columns.values), dropped, "fail `where`")
        for column in filter(None, (*(end.column for end in ends), edges.relation)):
            missing = missing_ids(rows, column)
            if missing.any() and edges.missing_ids == "error":
                raise rows.error(
                    column,
                    missing,
                    "the id is missing. Fill it in, or set `missing_ids: skip` on the relation.",
                )
            rows = _keep(rows, ~missing, dropped, f"have no {column}")
        weights = times = None
        if edges.weight:
            numbers = columns.values.numbers(rows, edges.weight)
            if edges.negative_weights == "skip":
                kept = ~(numbers < 0)
                rows, numbers = _keep(rows, kept, dropped, f"have a negative {edges.weight}"), numbers[kept]
            if (bad := ~((numbers >= 0) & (numbers < 1e30))).any():
                raise rows.error(
                    edges.weight,
                    bad,
                    "the weight {} must be finite and at least 0. Fix the row, leave it out with `where`, "
                    "or unset `weight` to count every edge alike.",
                )
            weights = numbers.astype(np.float32)
            rows, weights = _keep(rows, weights > 0, dropped, "have weight 0"), weights[weights > 0]
        if time:
            times = columns.values.times(rows, time, edges.time_format)
            if (bad := ~np.isfinite(times)).any():
                raise rows.error(time, bad, "{} is not a time. Fix the row, or leave it out with `where`.")
        sources, targets = (read_ids(rows, end.column, end.type in text_types) for end in ends)
        described = pa.table(columns.read(rows, features)) if features else None
        relations = read_ids(rows, edges.relation, as_text=True) if edges.relation else None
        yield EdgeRows(sources, targets, times, weights, described, relations)


def _keep(rows: Rows, keep: np.ndarray, dropped: Counter[str], reason: str) -> Rows:
    if keep.all():
        return rows
    dropped[reason] += len(keep) - int(keep.sum())
    return rows.filter(keep)


def without(
    rows: EdgeRows, edges: Edges, among: Callable[[str, pa.Array], np.ndarray], dropped: Counter[str], reason: str
) -> EdgeRows:
    """The edges with neither end among some nodes: among(node type, ids) says which are."""
    gone = among(edges.source.type, rows.sources) | among(edges.target.type, rows.targets)
    dropped += Counter({reason: int(np.count_nonzero(gone))})
    return rows.filter(~gone)


def read_nodes(
    source: Source,
    nodes: Nodes,
    as_text: bool,
    partial: bool = False,
    widths: dict[str, int] | None = None,
    texts: Container[str] = (),
) -> Iterator[tuple[Rows, pa.Array, dict[str, pa.Array]]]:
    """Each batch with its ids and columns. With `partial`, columns that the source lacks are left out.

    `texts` are columns known to hold text, however these rows look.
    """
    names = nodes.columns
    if partial:
        available = source.head([nodes.id, *names]).table.column_names
        names = [name for name in names if match_column(name, available)]
    columns = _Columns(nodes.features, widths, texts)
    for rows in source.read(list(dict.fromkeys([nodes.id, *names]))):
        if (missing := missing_ids(rows, nodes.id)).any():
            raise rows.error(nodes.id, missing, "the id is missing. Fill it in, or remove the row.")
        yield rows, read_ids(rows, nodes.id, as_text), columns.read(rows, names)


def read_id_list(source: Source, column: str, as_text: bool) -> pa.Array:
    """The ids in a file's id column."""
    batches = [ids for _, ids, _ in read_nodes(source, Nodes(path="", id=column), as_text)]
    return concat_ids(batches)


def concat_ids(batches: list[pa.Array]) -> pa.Array:
    mixed = len({ids.type for ids in batches}) > 1
    return pa.concat_arrays([ids.cast(pa.large_string()) if mixed else ids for ids in batches])


def concat_columns(tables: list[pa.Table]) -> pa.Table:
    """Join batches. A column that reads as numbers in one file and as text in another is text."""
    for name in tables[0].column_names:
        try:
            pa.unify_schemas([table.select([name]).schema for table in tables], promote_options="permissive")
        except pa.ArrowException:
            at = tables[0].column_names.index(name)
            kinds = [table[name].type for table in tables if table[name].null_count < len(table)]
            kind = kinds[0] if len(set(kinds)) == 1 else pa.large_string()
            tables = [table.set_column(at, name, _cast(table[name], kind)) for table in tables]
    return pa.concat_tables(tables, promote_options="permissive")


def _cast(values: pa.ChunkedArray, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if is_list(values.type) and not is_list(kind):  # tags, spelled as a CSV writer would
        spelled = [None if tags is None else json.dumps(tags, ensure_ascii=False) for tags in python_values(values)]
        return pa.array(spelled, kind)
    return values.cast(kind)


def like_stored(table: pa.Table, stored: pa.Schema, features: dict[str, Feature], owner: str) -> pa.Table:
    """New rows in types that join the stored ones, so that one odd cell cannot turn a column of numbers into text."""
    for at, name in enumerate(table.column_names):
        values, kind = table[name], stored.field(name).type
        try:
            if is_list(kind) and is_text(values.type) and name in features:
                values = split_tags(values, features[name].separator)
            if is_text(kind) or values.null_count == len(values) or (is_list(kind) and is_list(values.type)):
                values = _cast(values, kind)
            try:
                pa.unify_schemas([pa.schema([(name, it)]) for it in (kind, values.type)], promote_options="permissive")
            except pa.ArrowException:  # such as dates, which a CSV file gives as timestamps
                if not (values := values.cast(kind)).cast(table[name].type).equals(table[name]):
                    raise
        except pa.ArrowException:
            raise DataError(
                f"{owner}: the stored column {name!r} holds {kind}, but the new rows have {table[name].type}, such as "
                f"{_oddest(table[name], kind)!r}. Fix the rows, or leave the column out."
            ) from None
        table = table.set_column(at, name, values)
    return table


def _oddest(values: pa.ChunkedArray, kind: pa.DataType) -> Any:
    for row, value in enumerate((filled := values.drop_null())[:10_000]):
        try:
            value.cast(kind)
        except pa.ArrowException:
            return python_values(filled[row : row + 1])[0]
    return python_values(filled[:1])[0]


def loosened(edges: Edges, source: Source) -> Edges:
    """The relation as far as this source can supply it: it needs the two id columns, and may lack the rest."""
    available = source.head([edges.source.column, edges.target.column]).table.column_names
    needed = {"time": [edges.time], "weight": [edges.weight]}
    needed["where"] = list(Condition(edges.where, JobError).columns) if edges.where else []
    lacking = {
        key: None for key, names in needed.items() if not all(match_column(name or "", available) for name in names)
    }
    features = {name: feature for name, feature in edges.features.items() if match_column(name, available)}
    return edges.model_copy(update={**lacking, "features": features})


def read_all_edges(
    source: Source,
    edges: Edges,
    text_types: set[str],
    widths: dict[str, int] | None = None,
    dropped: Counter[str] | None = None,
) -> EdgeRows:
    """A small edge table, whole."""
    batches = list(read_edges(source, edges, text_types, Counter() if dropped is None else dropped, widths))
    return EdgeRows(
        concat_ids([rows.sources for rows in batches]),
        concat_ids([rows.targets for rows in batches]),
        np.concatenate([rows.times for rows in batches]) if edges.time else None,
        np.concatenate([rows.weights for rows in batches]) if edges.weight else None,
        concat_columns([rows.features for rows in batches]) if edges.features else None,
        concat_ids([rows.relations for rows in batches]) if edges.relation else None,
    )
