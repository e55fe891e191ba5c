"""The store's Parquet files, and the cache entries that are filled from them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sage.core.errors import StoreError
from sage.core.features import FeatureRows
from sage.core.sections import Feature
from sage.store.cache import EntryWriter
from sage.store.segments import Segment

if TYPE_CHECKING:
    import pyarrow.parquet as pq

INDEX, ID = "_index", "_id"
STORED_NAMES = {
    "indices": "neighbour",
    "relations": "relation",
    "times": "time",
    "weights": "weight",
    "feature_rows": "feature_row",
}


def part_name(folder: str, run: tuple[int, int] | list[int]) -> str:
    return f"{folder}/part-{run[0]:04d}-{run[1]:04d}.parquet"


@contextmanager
def part_writer(
    segment: Segment, name: str, schema: pa.Schema, sorted_column: str | None = None
) -> "Iterator[pq.ParquetWriter]":
    import pyarrow.parquet as pq

    # Hashed ids and vectors do not compress, so only the columns that do are encoded.
    flat = [column.name for column in schema if not pa.types.is_nested(column.type)]
    packed = [name for name in flat if name not in ("neighbour", "node")]
    with (
        segment.writing(name) as path,
        pq.ParquetWriter(
            path,
            schema,
            compression=dict.fromkeys(schema.names, "none") | dict.fromkeys(packed, "lz4"),
            use_dictionary=[name for name in ("relation", "weight") if name in flat],
            column_encoding={sorted_column: "DELTA_BINARY_PACKED"} if sorted_column else None,
            write_statistics=False,
            write_batch_size=1 << 14,
            data_page_size=1 << 18,  # stays in the cache while it is encoded
            write_page_checksum=not sorted_column,
        ) as writer,
    ):
        yield writer


def write_part(segment: Segment, name: str, table: pa.Table) -> None:
    with part_writer(segment, name, table.schema) as writer:
        writer.write_table(table)


def read_part(segment: Segment, name: str, columns: list[str] | None = None) -> pa.Table:
    """Some columns of a remote file are read where it lies, and checked page by page."""
    import pyarrow.parquet as pq

    if columns and segment.folder.remote and not segment.folder.path(name).exists():
        with suppress(StoreError, OSError), segment.folder.reading(name) as remote:  # a download will say what is wrong
            return pq.ParquetFile(remote, page_checksum_verification=True).read(columns)
    with pq.ParquetFile(segment.fetch(name)) as file:
        return file.read(columns)


def read_schema(segment: Segment, name: str) -> pa.Schema:
    import pyarrow.parquet as pq

    return pq.read_schema(segment.fetch(name))


def read_groups(segment: Segment, name: str) -> Iterator[pa.Table]:
    """A row group at a time, since a file that has a hub can be larger than memory."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(segment.fetch(name)) as file:
        yield from map(file.read_row_group, range(file.num_row_groups)) if file.num_row_groups else [file.read()]


def required(columns: dict[str, np.ndarray]) -> pa.Table:
    """A table that declares no nulls, which Parquet writes faster."""
    fields = [pa.field(name, pa.from_numpy_dtype(values.dtype), nullable=False) for name, values in columns.items()]
    return pa.table(list(columns.values()), schema=pa.schema(fields))


def put_lists(
    writer: EntryWriter, nodes: range, first_edge: int, pieces: Iterable[tuple[np.ndarray, dict[str, np.ndarray]]]
) -> None:
    """Cache the edges of a run of nodes, which come in order as (owners, columns)."""
    bounds = np.full(len(nodes) + 1, first_edge)
    for owners, columns in pieces:
        for name, values in columns.items():
            writer.put(name, values, int(bounds[-1]))
        bounds += np.searchsorted(owners, np.arange(nodes.start, nodes.stop + 1, dtype=owners.dtype))
    writer.put("indptr", bounds, nodes.start)


def put_features(writer: EntryWriter, parts: Iterable[FeatureRows]) -> None:
    writer.put("offsets", np.zeros(1, np.int64))
    tokens = 0
    for part in parts:
        writer.put("offsets", part.offsets[1:] + tokens)
        for name in ("dense", "tokens", "weights"):
            writer.put(name, getattr(part, name))
        tokens += len(part.tokens)


def save_transforms(segment: Segment, folder: str, transforms: Any) -> dict[str, Any]:
    """Returns what the manifest says about these features."""
    from safetensors.numpy import save_file

    with segment.writing(f"transforms/{folder}.safetensors") as path:
        save_file(transforms.fitted, path)
    return {
        "features": {name: feature.model_dump() for name, feature in transforms.features.items()},
        "dense_width": transforms.dense_width,
        "token_count": transforms.token_count,
    }


def load_transforms(segment: Segment, folder: str, described: dict[str, Any]) -> Any:
    from safetensors.numpy import load_file

    from sage.tables.transforms import Transforms

    features = {name: Feature(**feature) for name, feature in described["features"].items()}
    return Transforms(features, load_file(segment.fetch(f"transforms/{folder}.safetensors")))
