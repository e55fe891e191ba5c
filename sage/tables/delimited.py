"""CSV files as tables of text.

DuckDB parses them, but is told the layout: left to guess, it takes apostrophes for quotes and so merges
rows, misses quotes that first appear late in a file, and reads a file with one ragged row as one column.
"""

import csv
import glob
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from sage.tables.expressions import connect

_SEPARATORS = ",\t;|"
_LINES_SEARCHED = 50
_BATCH_BYTES = 128 << 20
_LONGEST_CELL = 100_000  # below the csv module's limit


class UnreadableCsv(Exception):
    """In DuckDB's words."""


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    names: list[str]


def _find_header(lines: list[str], expected: Sequence[str]) -> _Header | None:
    """The first line that has the most of the expected names, split where that gives the most fields."""
    wanted = {name.strip().casefold() for name in expected}
    headers = [
        _Header(number, separator, [name.strip() for name in next(csv.reader([line], delimiter=separator))])
        for number, line in enumerate(line[:_LONGEST_CELL].rstrip("\r\n") for line in lines)
        if line.strip(f'{_SEPARATORS}" ')
        for separator in _SEPARATORS
    ]

    def merit(header: _Header) -> tuple[int, int, int]:
        return len(wanted.intersection(map(str.casefold, header.names))), -header.line, len(header.names)

    return max(headers, key=merit, default=None)


def read_csv(path: str, expected: Sequence[str], batch_rows: int) -> Iterator[pa.Table]:
    """At least one batch. `expected` tells the header from any titles above it."""
    import duckdb

    try:
        yield from _batches(path, expected, batch_rows)
    except duckdb.Error as error:
        raise UnreadableCsv(str(error)) from None


def _batches(path: str, expected: Sequence[str], batch_rows: int) -> Iterator[pa.Table]:
    with io.TextIOWrapper(pa.input_stream(path), "utf-8-sig", newline="") as file:
        lines = list(islice(file, _LINES_SEARCHED))
    header = _find_header(lines, expected)
    if header is None:
        yield pa.table({})
        return
    names = [name or f"column{number}" for number, name in enumerate(header.names)]
    # Spark writes a quote inside a field as \" where others write "".
    backslashed = re.search(rf'\\"[^"\r\n{header.separator}]', "".join(lines))
    with connect(files=True) as database:
        reader = database.read_csv(
            glob.escape(path),
            auto_detect=False,
            columns={f"c{number}": "VARCHAR" for number in range(len(names))},
            header=True,
            skiprows=header.line,
            delimiter=header.separator,
            quotechar='"',
            escapechar="\\" if backslashed else '"',
            hive_partitioning=False,
        ).to_arrow_reader(min(batch_rows, max(1, _BATCH_BYTES * len(lines) // sum(map(len, lines)))))
        first = next(reader, None)
        yield (reader.schema.empty_table() if first is None else pa.table(first)).rename_columns(names)
        for batch in reader:
            yield pa.table(batch).rename_columns(names)
