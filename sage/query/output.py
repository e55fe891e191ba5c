"""Results as files."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.errors import QueryError
from sage.core.files import Folder, absolute
from sage.core.threads import parallel_map, prefetched, ranges

EXPORT_FORMAT = 1
_BYTES_A_FILE = 128 << 20


def embedding_table(ids: pa.Array, vectors: np.ndarray) -> pa.Table:
    lists = pa.FixedSizeListArray.from_arrays(np.ascontiguousarray(vectors).ravel(), vectors.shape[1])
    return pa.table({"id": plain(ids), "embedding": lists})


def plain(ids: pa.Array) -> pa.Array:
    return ids.cast(pa.string()) if ids.type == pa.large_string() else ids


def json_text(table: pa.Table) -> str:
    rows = table.to_pylist()
    for name in (column.name for column in table.schema if pa.types.is_floating(column.type)):
        for row in rows:
            row[name] = row[name] if row[name] is not None and np.isfinite(row[name]) else None
    return json.dumps(rows, ensure_ascii=False, default=str)


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    """Lists as text, and no text that a spreadsheet would run as a formula."""
    import pyarrow.compute as pc

    columns = []
    for values in table.columns:
        if pa.types.is_nested(values.type):
            values = pa.array(
                [None if it is None else json.dumps(it, ensure_ascii=False, default=str) for it in values.to_pylist()],
                pa.string(),
            )
        if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
            values = pc.replace_substring_regex(values, r"^([=+\-@\t\r])", r"'\1")
        columns.append(values)
    return pa.table(columns, [re.sub(r"^[=+\-@]", r"'\g<0>", name) for name in table.column_names])


def _write(tables: Iterator[pa.Table], path: Path, suffix: str) -> None:
    import pyarrow.csv
    import pyarrow.parquet as pq

    if suffix == ".json":
        path.write_text(json_text(pa.concat_tables(tables)), "utf-8")
        return
    tables = map(_for_spreadsheets, tables) if suffix == ".csv" else tables
    first = next(tables)
    text = [column.name for column in first.schema if not pa.types.is_floating(column.type)]
    writer = (
        pyarrow.csv.CSVWriter(path, first.schema)
        if suffix == ".csv"
        else pq.ParquetWriter(path, first.schema, use_dictionary=text)
    )
    with writer:
        for _ in prefetched(writer.write_table, chain([first], tables)):  # writing overlaps the next search
            pass


def write_tables(tables: Iterable[pa.Table], to: str | os.PathLike[str]) -> None:
    """One Parquet, CSV or JSON file, by its name."""
    folder, _, name = absolute(to).rpartition("/")
    suffix = Path(name).suffix.lower()
    if suffix not in (".parquet", ".csv", ".json"):
        raise QueryError(f"{os.fspath(to)}: cannot tell the format. End the name in .parquet, .csv or .json.")
    with Folder(folder or "/").writing(name) as path:
        _write(iter(tables), path, suffix)


def write_embeddings(
    vectors: dict[str, tuple[pa.Array, np.ndarray]], to: str | os.PathLike[str], about: dict[str, Any]
) -> None:
    """`to/<node type>/part-*.parquet` and `to/_sage.json`. The parts of an earlier export there are replaced."""
    import pyarrow.parquet as pq

    folder = Folder(to)
    metadata = {f"sage.{key}": str(value) for key, value in about.items()}
    earlier = json.loads(folder.read_text("_sage.json"))["files"] if folder.exists("_sage.json") else []

    def write(piece: tuple[str, int, tuple[int, int]]) -> str:
        node_type, number, (start, stop) = piece
        ids, values = vectors[node_type]
        name = f"{node_type}/part-{number:05d}.parquet"
        with folder.writing(name) as path:
            table = embedding_table(ids[start:stop], values[start:stop]).replace_schema_metadata(metadata)
            pq.write_table(table, path, compression="none", use_dictionary=False, write_statistics=["id"])
        return name

    pieces = [
        (name, *piece)
        for name, (_, values) in vectors.items()
        for piece in enumerate(ranges(len(values), _BYTES_A_FILE // (4 * values.shape[1])))
    ]
    files = parallel_map(write, pieces)
    for name in set(earlier) - set(files):
        if re.fullmatch(r"\w[\w-]*/part-\d+\.parquet", name):
            folder.remove(name)
    counts = {name: {"count": len(values), "width": values.shape[1]} for name, (_, values) in vectors.items()}
    folder.write_text(
        "_sage.json",
        json.dumps({"format": EXPORT_FORMAT, **about, "node_types": counts, "files": files}, indent=1),
    )
