"""Results as files."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.errors import QueryError
from sage.core.files import Folder, absolute
from sage.core.spread import Spread
from sage.core.threads import parallel_map, prefetched, ranges
from sage.tables.sources import python_values

EXPORT_FORMAT = 1
_BYTES_A_FILE = 128 << 20
_FORMULA = r"^([=+\-@\t\r])"
# Ids such as -x7Q and @ann must still join with the user's tables, and can call nothing.
_FORMULA_ID = r"^([=\t\r]|[+\-@][^(|!]*[(|!])"
_ABOUT = "_sage.json"


def embedding_table(ids: pa.Array, vectors: np.ndarray) -> pa.Table:
    lists = pa.FixedSizeListArray.from_arrays(np.ascontiguousarray(vectors).ravel(), vectors.shape[1])
    return pa.table({"id": plain(ids), "embedding": lists})


def plain(ids: pa.Array) -> pa.Array:
    return ids.cast(pa.string()) if ids.type == pa.large_string() else ids


def _as_json(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [_as_json(inner) for inner in value]
    if isinstance(value, dict):
        return {key: _as_json(inner) for key, inner in value.items()}
    return value if isinstance(value, int | str | None) else str(value)


def json_rows(table: pa.Table) -> list[dict[str, Any]]:
    """With only values that JSON has."""
    columns = []
    for values in table.columns:
        simple = pa.types.is_integer(values.type) or values.type in (pa.string(), pa.large_string())
        columns.append(values.to_pylist() if simple else _as_json(python_values(values)))
    names = table.column_names
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def json_text(table: pa.Table) -> str:
    return json.dumps(json_rows(table), ensure_ascii=False)


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    """Lists as text, and no text that a spreadsheet would run as a formula."""
    import pyarrow.compute as pc

    columns = []
    for name, values in zip(table.column_names, table.columns, strict=True):
        kind = values.type
        if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) or "binary" in str(kind):
            spell = partial(json.dumps, ensure_ascii=False, default=str) if pa.types.is_nested(kind) else str
            values = pa.array([None if it is None else spell(it) for it in python_values(values)], pa.string())
        if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
            values = pc.replace_substring_regex(values, _FORMULA_ID if name in ("query", "id") else _FORMULA, r"'\1")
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
    with Folder(folder or "/").writing(name, mirrored=False) as path:
        _write(iter(tables), path, suffix)


def _replaceable(folder: Folder, node_types: Iterable[str], about: dict[str, Any]) -> list[str]:
    """The files of an earlier export. Anything else that would be lost or mixed in is an error."""
    try:
        earlier = json.loads(folder.read_text(_ABOUT)) if folder.exists(_ABOUT) else {}
    except ValueError:
        earlier = {}
    if earlier.get("nodes") == "all" and about["nodes"] != "all":
        raise QueryError(f"{folder} holds an export of every node, which these vectors would replace. Name another.")
    files = [name for name in earlier.get("files", []) if re.fullmatch(r"(_removed/)?\w[\w-]*/part-\d+\.parquet", name)]
    for name in (f"{node_type}/{file}" for node_type in node_types for file in (folder / node_type).names()):
        if name.endswith(".parquet") and name not in files and "/." not in name:
            raise QueryError(f"{folder}/{name} is not from an earlier export. Move it, or name another folder.")
    return files


def _part_files(node_type: str, first: int, shape: tuple[int, ...]) -> dict[str, slice]:
    pieces = ranges(shape[0], _BYTES_A_FILE // (4 * shape[1])) or [(0, 0)]
    return {f"{node_type}/part-{first + start:012d}.parquet": slice(start, stop) for start, stop in pieces}


def _write_parts(values: np.ndarray, ids: pa.Array, folder: Folder, files: dict[str, slice], about: Any) -> None:
    import pyarrow.parquet as pq

    def write(name: str) -> None:
        table = embedding_table(ids[files[name]], values[files[name]])
        table = table.replace_schema_metadata({f"sage.{key}": str(value) for key, value in about.items()})
        with folder.writing(name, mirrored=False) as path:
            pq.write_table(table, path, compression="none", use_dictionary=False, write_statistics=["id"])

    parallel_map(write, files)


def write_embeddings(
    vectors: dict[str, tuple[pa.Array, np.ndarray]],
    to: str | os.PathLike[str],
    about: dict[str, Any],
    removed: dict[str, pa.Array] | None = None,
) -> None:
    """`to/<node type>/part-*.parquet` and `to/_sage.json`. The parts of an earlier export there are replaced."""
    folder, shares = Folder(to), {}
    earlier = _replaceable(folder, vectors, about)
    for name, (ids, values) in vectors.items():
        held = [(it.start, it.shape) for it in values.pieces] if isinstance(values, Spread) else [(0, values.shape)]
        shares[name] = [(ids[at : at + shape[0]], folder, _part_files(name, at, shape), about) for at, shape in held]
    pieces = [file for calls in shares.values() for call in calls for file in call[2]]
    gone = {f"_removed/{name}/part-0.parquet": ids for name, ids in (removed or {}).items()}
    pieces += gone
    counts = {name: {"count": len(values), "width": values.shape[1]} for name, (_, values) in vectors.items()}

    def describe(files: Iterable[str], complete: bool) -> None:
        content = {"format": EXPORT_FORMAT, **about, "complete": complete, "node_types": counts, "files": sorted(files)}
        folder.write_text(_ABOUT, json.dumps(content, indent=1))

    describe({*earlier, *pieces}, complete=False)  # so that an interrupted export can be run again
    for name, (_, values) in vectors.items():
        if isinstance(values, Spread):
            values.at_owners(lambda host, piece, *call: _write_parts(host.kept[piece.key], *call), shares[name])
        else:
            _write_parts(values, *shares[name][0])
    for name, ids in gone.items():
        write_tables([pa.table({"id": plain(ids)})], f"{folder.url}/{name}")
    for name in set(earlier) - set(pieces):
        folder.remove(name)
    describe(pieces, complete=True)
