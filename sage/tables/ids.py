"""Canonical ids: int64 or text, never a float."""

import warnings
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.errors import DataError
from sage.core.memory import Growing, large
from sage.core.seeds import derive, mix
from sage.tables.sources import Rows, is_text

TEXT = pa.large_string()
_LIKE_MISSING = {"NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL", "None", "\\N"}
_INEXACT = "the id {} is a float that is not whole, or too large to be exact. Save ids as integers or text."


def text_buffers(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Offsets and bytes of a large_string array."""
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int64)[text.offset : text.offset + len(text) + 1]
    return bounds, np.frombuffer(data or b"", np.uint8)


def text_array(offsets: np.ndarray, text: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(TEXT, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(text)])


def hash_text(text: pa.Array) -> np.ndarray:
    from sage.kernels.ids import hash_strings

    hashes = np.empty(len(text), np.int64)
    hash_strings(*text_buffers(text.cast(TEXT)), hashes)
    return hashes


def stable_keys(ids: pa.Array, node_type: str) -> np.ndarray:
    """The hash that routes a node to its partition and seeds its draws. It is part of the stored format."""
    values = hash_text(ids) if ids.type == TEXT else np.asarray(ids)
    return mix(values.astype(np.uint64) + np.uint64(derive(node_type)))


def missing_ids(rows: Rows, column: str) -> np.ndarray:
    import pyarrow.compute as pc

    values = rows.column(column)
    if pa.types.is_integer(values.type) and not values.null_count:
        return np.zeros(len(values), bool)
    missing = values.is_null(nan_is_null=True)
    if is_text(values.type):
        values = values.cast(TEXT)
        missing = pc.or_kleene(missing, pc.or_(pc.equal(values, ""), pc.utf8_is_space(values)))
    return np.asarray(missing)


def read_ids(rows: Rows, column: str, as_text: bool = False) -> pa.Array:
    """Ids from a column with none missing. CSV text gives integers if every value is written as one."""
    import pyarrow.compute as pc

    values = rows.column(column)
    if not len(values):
        return pa.array([], TEXT if as_text else pa.int64())
    if is_text(values.type):
        values = values.cast(TEXT)
        if column not in rows.untyped:
            return values
        from sage.kernels.ids import parse_integers

        values = pc.ascii_trim_whitespace(values)
        parsed = np.empty(len(values), np.int64)
        odd = 0 if as_text else parse_integers(*text_buffers(values), parsed)
        if odd < 0:
            if max(parsed.max(), -parsed.min()) >= 2**53:
                rounded = np.asarray(pc.ends_with(values, ".0")) & (np.abs(parsed) >= 2**53)
                if rounded.any():
                    raise rows.error(column, rounded, _INEXACT)
            return pa.array(parsed)
        if odd > 0 and values[odd].as_py() in _LIKE_MISSING:
            problem = "{} is read as an id, so all these ids are text. If it means missing, leave the cell empty."
            warnings.warn(str(rows.error(column, np.arange(len(values)) == odd, problem)), stacklevel=1)
        if pc.any(pc.match_substring(values, "+")).as_py():
            rounded = np.asarray(pc.match_substring_regex(values, r"^\d(\.\d+)?[eE]\+\d\d$"))
            if rounded.any():
                raise rows.error(column, rounded, "the id {} was saved as a rounded number. Export ids as text.")
        return values
    if pa.types.is_floating(values.type):
        floats = np.asarray(values)
        inexact = (floats != np.round(floats)) | (np.abs(floats) >= 2.0 ** (np.finfo(floats.dtype).nmant + 1))
        if inexact.any():
            raise rows.error(column, inexact, _INEXACT)
    elif not (pa.types.is_integer(values.type) or pa.types.is_decimal(values.type)):
        raise DataError(f"{rows.place}: column {column!r} holds {values.type}. Save ids as integers or text.")
    try:
        values = values.cast(pa.int64())
    except pa.ArrowInvalid:  # beyond int64
        return values.cast(TEXT)
    return values.cast(TEXT) if as_text else values


def as_integer(value: Any) -> int | None:
    if isinstance(value, str):
        digits = value.strip().removesuffix(".0")
        value = int(digits) if digits.removeprefix("-").isdecimal() and len(digits) < 21 else None
        value = value if str(value) == digits else None
    elif isinstance(value, float | np.floating):
        value = int(value) if float(value).is_integer() and abs(float(value)) < 2**53 else None
    if not isinstance(value, int | np.integer) or isinstance(value, bool):
        return None
    return int(value) if -(2**63) <= int(value) < 2**63 else None


def as_text_id(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    whole = as_integer(value)
    return str(value if whole is None else whole)


def joined_ids(columns: Iterable[pa.ChunkedArray], count: int) -> pa.Array:
    """One array of so many ids, which is mapped from disk if it is large."""
    numbers, text, at = large(count + 1, np.int64), None, 0
    for column in columns:
        ids = column.combine_chunks()
        if ids.type == TEXT:
            text, (offsets, values) = text or Growing(np.uint8), text_buffers(ids)
            numbers[at + 1 : at + 1 + len(ids)] = offsets[1:] - offsets[0] + text.size
            text.extend(values[offsets[0] : offsets[-1]])
        else:
            numbers[at : at + len(ids)] = ids
        at += len(ids)
    return pa.array(numbers[:count]) if text is None else text_array(numbers, text.values)


class IdIndex:
    """Finds the rows of ids. 7 and '7' find each other; '007' finds only itself."""

    def __init__(self, ids: pa.Array, order: np.ndarray, ordered: np.ndarray | None) -> None:
        self.ids, self.order, self.ordered = ids, order, ordered

    @classmethod
    def of(cls, ids: pa.Array) -> IdIndex:
        arrays = cls.arrays(ids)
        return cls(ids, arrays["order"], arrays.get("ordered"))

    @staticmethod
    def arrays(ids: pa.Array) -> dict[str, np.ndarray]:
        if is_text(ids.type):
            import pyarrow.compute as pc

            return {"order": np.asarray(pc.sort_indices(ids)).view(np.int64)}
        order = np.argsort(np.asarray(ids))
        return {"order": order, "ordered": np.asarray(ids).take(order, out=large(len(ids), np.int64), mode="clip")}

    def find(self, ids: Sequence[Any] | pa.Array) -> np.ndarray:
        """Rows, with -1 for unknown ids."""
        if not len(self.ids):
            return np.full(len(ids), -1)
        if self.ordered is None:
            return self._find_text(ids)
        known: Any = True
        if isinstance(ids, pa.Array) and ids.type == pa.int64() and not ids.null_count:
            wanted = np.asarray(ids)
        else:
            parsed = [as_integer(value) for value in (ids.to_pylist() if isinstance(ids, pa.Array) else ids)]
            wanted = np.array([value or 0 for value in parsed], np.int64)
            known = np.array([value is not None for value in parsed], bool)
        at = np.minimum(self.ordered.searchsorted(wanted), len(self.order) - 1)
        return np.where((self.ordered[at] == wanted) & known, self.order[at], -1)

    def _find_text(self, ids: Sequence[Any] | pa.Array) -> np.ndarray:
        texts = ids.cast(TEXT) if isinstance(ids, pa.Array) else [as_text_id(value) for value in ids]
        if len(texts) * 500 > len(self.ids) and len(texts) > 8:
            import pyarrow.compute as pc

            # The hash table is of the ids that are asked for, since the stored ones may be far more.
            asked = pa.array(texts, TEXT).dictionary_encode(null_encoding="encode")
            places = np.asarray(pc.index_in(self.ids, asked.dictionary).fill_null(-1))
            found, stored = np.full(len(asked.dictionary), -1), np.flatnonzero(places >= 0)
            found[places[stored]] = stored
            return found[np.asarray(asked.indices)]
        rows = np.full(len(texts), -1)
        for number, text in enumerate(texts.to_pylist() if isinstance(texts, pa.Array) else texts):
            if text is None:
                continue
            at = bisect_left(self.order, text, key=lambda row: self.ids[row].as_py())
            if at < len(self.order) and self.ids[self.order[at]].as_py() == text:
                rows[number] = self.order[at]
        return rows
