"""Relation codes. An edge table has one kind of edge or, with `relation: COLUMN`, a kind for each of its values.

Kinds are numbered through the job's tables in order, and within a table by name. An edge's code is twice its
kind's number, plus one where it is listed at its source.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.errors import DataError, suggest
from sage.core.job import Job

MOST_KINDS = 1 << 14  # codes are 16 bits wide
Relations = dict[str, dict[str, Any]]  # as the manifest describes them


def code_ranges(relations: Relations) -> dict[str, range]:
    """The codes of each edge table."""
    ranges, first = {}, 0
    for name, about in relations.items():
        ranges[name] = range(first, first := first + 2 * len(about.get("kinds") or [name]))
    return ranges


def kind_names(relations: Relations) -> list[tuple[str, str]]:
    """The table and the name of each kind, by number."""
    return [(name, kind) for name, about in relations.items() for kind in about.get("kinds") or [name]]


def check_kind_count(count: int, table: str, column: str | None) -> None:
    if count > MOST_KINDS:
        raise DataError(
            f"edges.{table}.relation: with column {column!r} the job has {count:,} relations or more, and Sage stores "
            f"up to {MOST_KINDS:,}. Check that it is the column of relations, or leave rare ones out with `where`."
        )


def find_kinds(about: dict[str, Any], names: pa.Array) -> np.ndarray:
    """Each name's number among its table's kinds, or -1."""
    import pyarrow.compute as pc

    known = pa.array(about["kinds"], pa.large_string())
    return np.asarray(pc.index_in(names.cast(known.type), known).fill_null(-1)).astype(np.int64)


def target_codes(relations: Relations, table: str, names: pa.Array | None, count: int) -> np.ndarray:
    """The codes that new edges have at their targets. `names` is the table's relation column, if it has one."""
    first = code_ranges(relations)[table].start
    if names is None:
        return np.full(count, first, np.int16)
    if (kinds := find_kinds(relations[table], names)).min(initial=0) < 0:
        unknown = names[int(kinds.argmin())].as_py()
        raise DataError(
            f"The model was not trained on the relation {unknown!r}. Leave its rows out, or train again with them. "
            + suggest(str(unknown), relations[table]["kinds"])
        )
    return (first + 2 * kinds).astype(np.int16)


def table_numbers(relations: Relations, codes: np.ndarray) -> np.ndarray:
    return np.array([it.stop for it in code_ranges(relations).values()]).searchsorted(codes, "right")


def counted_at(
    job: Job, relations: Relations, owners: np.ndarray, owner_types: np.ndarray, columns: dict[str, np.ndarray]
) -> np.ndarray:
    """For entries of lists, the number of the edge's table, or -1 where the edge counts at its other end."""
    if (codes := columns.get("relations")) is not None:
        return np.where(codes % 2, -1, table_numbers(relations, codes))
    ((name, about),) = relations.items()
    if about["source"] != about["target"]:
        return (owner_types == job.node_types.index(about["target"])) - 1
    return ((owners >= columns["indices"]) | (not job.lists_sources(name))) - 1
