"""Users' files, folders, globs and tables, as streams of Arrow batches."""

import glob
import re
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import xxhash

from sage.core.errors import DataError, suggest
from sage.core.files import file_system, fingerprint, is_url, redact
from sage.tables.delimited import UnreadableCsv, read_csv

BATCH_ROWS = 1 << 20
_BATCH_BYTES = 32 << 20
_TABLE_SUFFIX = re.compile(r"\.(parquet|parq|pq|csv|tsv|txt)(\.gz|\.gzip|\.zst|\.snappy)?$", re.IGNORECASE)
_NOT_DATA = re.compile(r"(readme|licen[sc]e)(\.\w+)?|.*\.(md|ya?ml|crc)", re.IGNORECASE)
Families = dict[str, tuple[pa.DataType, str]]  # each column's type, and the first file that showed it


@dataclass(frozen=True)
class Rows:
    """Some rows, and where they came from. Columns in `untyped` hold text that may stand for anything."""

    table: pa.Table
    place: str
    first_row: int = 0
    untyped: frozenset[str] = frozenset()
    kept: np.ndarray | None = field(default=None, repr=False)

    def filter(self, keep: np.ndarray) -> Rows:
        kept = np.flatnonzero(keep) if self.kept is None else self.kept[keep]
        return Rows(self.table.filter(keep), self.place, self.first_row, self.untyped, kept)

    def column(self, name: str) -> pa.Array:
        values = self.table[name]
        return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()

    def error(self, column: str, bad: np.ndarray | pa.Array, problem: str) -> DataError:
        """An error about the first bad row. `{}` in the problem stands for its value."""
        row = int(np.argmax(np.asarray(bad)))
        number = self.first_row + (row if self.kept is None else int(self.kept[row]))
        value = python_values(self.table[column][row : row + 1])[0]
        shown = "(empty)" if value is None else repr(value)[:80]
        return DataError(f"{self.place}: column {column!r}, row {number} (from 0): {problem.replace('{}', shown)}")


def _family(kind: pa.DataType) -> str:
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "numbers"
    if is_text(kind):
        return "text"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "times"
    return "lists" if is_list(kind) else str(kind)


def check_families(known: Families, found: Families) -> None:
    """Add what some rows' columns hold to what is known of them."""
    for name, (kind, place) in found.items():
        first_kind, first = known.setdefault(name, (kind, place))
        if _family(first_kind) != _family(kind):
            raise DataError(
                f"{place}: column {name!r} holds {_family(kind)} ({kind}), but {_family(first_kind)} in {first}. "
                "Write the files with one schema, or move this one out."
            )


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def without_nanoseconds(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([it.with_type(without_nanoseconds(it.type)) for it in kind])
    if pa.types.is_map(kind):
        return pa.map_(without_nanoseconds(kind.key_type), without_nanoseconds(kind.item_type))
    if is_list(kind) and (inner := without_nanoseconds(kind.value_type)) != kind.value_type:
        return pa.large_list(inner)
    return pa.string() if getattr(kind, "unit", None) == "ns" else kind


def python_values(values: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Times with nanoseconds come as text: Python's own stop at microseconds, and pandas may be absent."""
    kind = without_nanoseconds(values.type)
    if kind != values.type and (
        pa.types.is_nested(kind) or (np.asarray(values.cast(pa.int64()).fill_null(0)) % 1000).any()
    ):
        values = values.cast(kind)
    return list(values.to_pylist())


def match_column(name: str, available: list[str]) -> str | None:
    """The column with this name or, failing that, the only one that differs in case or padding."""
    if name in available:
        return name
    alike = [other for other in available if other.strip().casefold() == name.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


class Source:
    """A path or an in-memory table. With `part`, (n, count), it reads the n-th of so many shares of the rows."""

    def __init__(self, source: str | pa.Table, part: tuple[int, int] = (0, 1)) -> None:
        self._part = part
        self.families: Families = {}
        self.table = None if isinstance(source, str) else source
        self.place = redact(source) if isinstance(source, str) else "the table"
        self.files: dict[str, dict[str, Any]] = {}
        if isinstance(source, str):
            self._remote = is_url(source)
            self._system, self._root = file_system(source)
            try:
                self.files = self._list()
            except Exception as error:  # each file system has its own exceptions
                raise DataError(f"{self.place}: cannot be listed ({redact(str(error))}). Check the path.") from None
            if not self.files:
                raise DataError(f"{self.place}: no Parquet or CSV file is there. Check the path.")

    def _list(self) -> dict[str, dict[str, Any]]:
        system, root = self._system, self._root
        system.invalidate_cache()
        if system.isfile(root):
            return {root: system.info(root)}
        matches = [root] if system.isdir(root) or not glob.has_magic(root) else system.glob(root)
        self._root = re.split(r"[*?[]", root)[0].rpartition("/")[0] if matches != [root] else root
        found = {}
        for match in matches:
            for path, details in system.find(match, detail=True).items():
                parts = PurePosixPath(path.removeprefix(self._root)).parts
                if "_delta_log" in parts:
                    raise ValueError("it is a Delta table, whose folder holds deleted rows too; export it as Parquet")
                marker = any(part.startswith(".") or (part.startswith("_") and "=" not in part) for part in parts)
                if marker or _NOT_DATA.fullmatch(parts[-1]) or not (details["size"] or details.get("islink")):
                    continue
                if path == match or _TABLE_SUFFIX.search(path) or "." not in parts[-1]:
                    found[path] = details
                else:
                    warnings.warn(f"{redact(path)} is not named like Parquet or CSV, and is not read.", stacklevel=1)
        return dict(sorted(found.items()))

    def stamp(self) -> str:
        """Changes whenever the contents may have."""
        if self.table is None:
            if self._remote:
                # ukey hashes a listing's entry or a HEAD's, whichever s3fs has cached, and the two differ.
                return fingerprint({path: it.get("ETag") or self._system.ukey(path) for path, it in self.files.items()})
            states = {path: Path(path).stat() for path in self.files}
            return fingerprint({path: (it.st_size, it.st_mtime_ns, it.st_ctime_ns) for path, it in states.items()})
        digest = xxhash.xxh3_64(str(self.table.schema).encode())
        for batch in self.table.to_batches(BATCH_ROWS):
            stream = pa.BufferOutputStream()
            with pa.ipc.new_stream(stream, batch.schema) as writer:
                writer.write_batch(batch)
            digest.update(stream.getvalue())
        return digest.hexdigest()

    def row_estimate(self) -> int:
        """Exact for Parquet. Large CSV files are judged by the lines in the start of the first."""
        import pyarrow.parquet as pq

        if self.table is not None:
            return len(self.table)
        rows, bytes_a_row = 0.0, None
        for path, details in self.files.items():
            if not details["size"]:
                continue
            if self._is_parquet(path):
                rows += pq.read_metadata(path, filesystem=self._system if self._remote else None).num_rows
                continue
            if bytes_a_row is None:
                with self._system.open(path, cache_type="none") as raw:
                    codec = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd"}.get(PurePosixPath(path).suffix.lower())
                    lines = (stream := pa.input_stream(raw, codec)).read(_BATCH_BYTES).count(b"\n")
                    bytes_a_row = raw.tell() / max(lines - 1, 1)
                    stream.close()
            rows += details["size"] / bytes_a_row
        return round(rows)

    def head(self, expected: Sequence[str]) -> Rows:
        """The first batch that has rows, with every column. `expected` names some that it should have."""
        batches = self.read(None, expected)
        first = next(batches)
        return first if len(first.table) else next((rows for rows in batches if len(rows.table)), first)

    def read(self, columns: list[str] | None, expected: Sequence[str] = ()) -> Iterator[Rows]:
        """At least one batch, unless this is a part. All files must agree on what each column holds."""
        number, count = self._part
        if self.table is not None:
            table = _select(self.table, columns, self.place)[: None if number == 0 else 0]
            for start in range(0, max(len(table), 1), BATCH_ROWS):
                yield Rows(table.slice(start, BATCH_ROWS), self.place, start)
            return
        blank, by_file = True, len(self.files) >= 4 * count
        for turn, path in enumerate(self.files):
            # Few files are divided by their row groups, which only Parquet has.
            groups = self._part if not by_file and count > 1 and self._is_parquet(path) else (0, 1)
            if groups == (0, 1) and turn % count != number:
                continue
            for rows in self._read_file(path, columns, columns or expected, groups):
                blank = False
                typed = [it for it in rows.table.schema if it.name not in rows.untyped]
                filled = [it for it in typed if rows.table[it.name].null_count < len(rows.table)]
                check_families(self.families, {it.name: (it.type, rows.place) for it in filled})
                yield rows
        if blank and count == 1:
            raise DataError(f"{self.place}: it is empty, without even a header. Check the path.")

    def _is_parquet(self, path: str) -> bool:
        suffix = _TABLE_SUFFIX.search(path)
        return bool(suffix[1].lower().startswith("p") if suffix else self._system.head(path, 4) == b"PAR1")

    def _read_file(
        self, path: str, columns: list[str] | None, expected: Sequence[str], groups: tuple[int, int]
    ) -> Iterator[Rows]:
        place = redact(self._system.unstrip_protocol(path)) if self._remote else path
        folders = PurePosixPath(path.removeprefix(self._root)).parts[:-1]
        hive = {key: unquote(value) for key, equals, value in (f.partition("=") for f in folders) if equals}
        try:
            parquet = self._is_parquet(path)
            for first_row, table in (
                self._parquet(path, columns, list(hive), groups) if parquet else self._csv(path, expected)
            ):
                if not table.num_columns:
                    continue
                filler = None if parquet else _filler(table)
                untyped = set() if parquet else set(table.column_names)
                for key in sorted(hive.keys() - set(table.column_names)):
                    value = None if hive[key] == "__HIVE_DEFAULT_PARTITION__" else hive[key]
                    table = table.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(table)))
                    untyped.add(key)
                chosen = _select(table, columns, place)
                untyped = {name for name in chosen.column_names if match_column(name, table.column_names) in untyped}
                rows = Rows(chosen, place, first_row, frozenset(untyped))
                yield rows.filter(~filler) if filler is not None and filler.any() else rows
        except (OSError, UnicodeError, pa.ArrowException, UnreadableCsv) as error:
            reason = " ".join(re.split(r"Possible (?:fixes|Solution)|The search space", str(error))[0].split())
            reason = "".join(filter(str.isprintable, redact(reason)[:400]))
            raise DataError(
                f"{place}: cannot be read ({reason}). Save it as Parquet, or as UTF-8 CSV with a header, "
                "one kind of line ending and the same number of fields in every row."
            ) from None

    def _parquet(
        self, path: str, columns: list[str] | None, hive: list[str], part: tuple[int, int]
    ) -> Iterator[tuple[int, pa.Table]]:
        import pyarrow.parquet as pq

        with pq.ParquetFile(path, filesystem=self._system if self._remote else None, pre_buffer=False) as file:
            names = file.schema_arrow.names
            found = [match_column(name, list(dict.fromkeys([*names, *hive]))) for name in columns or names]
            wanted = [name for name in names if name in found] if all(found) else names
            groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
            first, stop = (len(groups) * number // part[1] for number in (part[0], part[0] + 1))
            if not any(group.num_rows for group in groups[first:stop]):
                yield 0, file.schema_arrow.empty_table()
                return
            rows = _BATCH_BYTES * max(groups[first].num_rows, 1) // max(groups[first].total_byte_size, 1)
            batches = file.iter_batches(min(max(rows, 1024), BATCH_ROWS), range(first, stop), wanted or names)
            yield from _numbered(map(pa.table, batches), sum(group.num_rows for group in groups[:first]))

    @contextmanager
    def _local(self, path: str) -> Iterator[str]:
        if not self._remote:
            yield path
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = str(Path(folder) / PurePosixPath(redact(path)).name)
            self._system.get_file(path, copy)
            yield copy

    def _csv(self, path: str, expected: Sequence[str]) -> Iterator[tuple[int, pa.Table]]:
        with self._local(path) as local:
            yield from _numbered(read_csv(local, expected, BATCH_ROWS), 0)


def _numbered(tables: Iterator[pa.Table], first_row: int) -> Iterator[tuple[int, pa.Table]]:
    for table in tables:
        yield first_row, table
        first_row += len(table)


def _filler(table: pa.Table) -> np.ndarray:
    """The rows of a CSV file that are empty, or repeat its header as they do where files were joined."""
    import pyarrow.compute as pc

    blank, header = np.ones(len(table), bool), np.full(len(table), table.num_columns > 1)
    for name, values in zip(table.column_names, table.columns, strict=True):
        if blank.any():
            blank &= np.asarray(values.is_null())
        if header.any():
            header &= np.asarray(pc.equal(values, name).fill_null(bool(re.fullmatch(r"column\d+", name))))
    return blank | header


def _plain_type(kind: pa.DataType, decoded: bool) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        inner = _plain_type(kind.value_type, decoded)
        return inner if decoded else pa.dictionary(kind.index_type, inner)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_struct(kind):
        return pa.struct([member.with_type(_plain_type(member.type, decoded)) for member in kind])
    if is_list(kind) and (inner := _plain_type(kind.value_type, decoded)) != kind.value_type:
        return pa.large_list(inner)
    return kind


def _plain(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without the views and dictionaries of pandas and Polars, which many Arrow functions do not take."""
    return values.cast(_plain_type(values.type, decoded=False)).cast(_plain_type(values.type, decoded=True))


def _select(table: pa.Table, columns: list[str] | None, place: str) -> pa.Table:
    chosen, names = {}, table.column_names
    for name in [name for name in names if names.count(name) == 1] if columns is None else columns:
        found = match_column(name, names)
        if found is None:
            raise DataError(f"{place}: there is no column {name!r}. {suggest(name, names)}")
        if names.count(found) > 1:
            raise DataError(f"{place}: two columns are called {found!r}. Rename one.")
        chosen[name] = _plain(table[found])
    return pa.table(chosen)
