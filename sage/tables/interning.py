"""Numbering the distinct ids of a node type as they stream by."""

import numpy as np
import pyarrow as pa

from sage.core.memory import Growing, budget, large
from sage.kernels.ids import find_collisions, intern
from sage.tables.ids import hash_text, text_array, text_buffers

_PIECE = 1 << 17
_SMALL_IDS = 1 << 25


def index_type(count: int) -> type:
    return np.int32 if count < 2**31 else np.int64


class Interner:
    """Codes count up from 0. Text is found by its hash and then compared, so a collision merges nothing."""

    def __init__(self, as_text: bool) -> None:
        self.as_text = as_text
        self._table = np.zeros((1024, 2), np.int64)
        self._direct = np.zeros(0 if as_text else min(_SMALL_IDS, budget() // 128), np.int32)
        self._hashed = 0
        self._values = Growing(np.int64)
        self._offsets, self._text = Growing(np.int64), Growing(np.uint8)
        self._offsets.extend(np.zeros(1, np.int64))

    def __len__(self) -> int:
        return self._values.size

    @property
    def ids(self) -> pa.Array:
        return text_array(self._offsets.values, self._text.values) if self.as_text else pa.array(self._values.values)

    def encode(self, ids: pa.Array) -> np.ndarray:
        codes: np.ndarray = np.empty(len(ids), index_type(len(self) + len(ids)))
        for start in range(0, len(ids), _PIECE):
            piece, out = ids.slice(start, _PIECE), codes[start : start + _PIECE]
            if self.as_text:
                self._encode_text(piece, hash_text(piece), out)
            else:
                self._intern(np.array(piece), out)
        return codes

    def _encode_text(self, ids: pa.Array, hashes: np.ndarray, codes: np.ndarray) -> None:
        fresh = self._intern(hashes, codes)
        if len(fresh):
            offsets, text = text_buffers(ids.take(fresh))
            self._offsets.extend(offsets[1:] + self._text.size)
            self._text.extend(text[: offsets[-1]])
        collided = np.empty(len(ids), bool)
        find_collisions(*text_buffers(ids), codes, self._offsets.values, self._text.values, collided)
        if collided.any():
            retried = codes[collided]
            self._encode_text(ids.filter(collided), hashes[collided] + 1, retried)
            codes[collided] = retried

    def _intern(self, values: np.ndarray, codes: np.ndarray) -> np.ndarray:
        self._direct = self._direct.astype(codes.dtype, copy=False)
        needed = 3 * (self._hashed + len(values)) // 2
        if needed > len(self._table):
            self._table = large((1 << needed.bit_length(), 2), np.int64)
            self._direct = np.zeros(len(self._direct), codes.dtype)
            unused = large(len(self), codes.dtype), large(len(self), np.int64)
            intern(self._values.values, self._direct, self._table, 0, *unused)
        fresh = np.empty(len(values), np.int64)
        fresh = fresh[: intern(values, self._direct, self._table, len(self), codes, fresh)]
        self._values.extend(values[fresh])
        self._hashed += int(np.count_nonzero(values[fresh].view(np.uint64) >= len(self._direct)))
        return fresh
