"""Feature transforms: fitted once, saved as data, and applied to any rows.

A missing value adds nothing to a node's input, and neither does a category, tag or word that the
fit never saw. A number is standardised, with a second column that is 1 where it is present.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sage.core.errors import DataError
from sage.core.features import FeatureRows
from sage.core.ragged import Ragged, offsets_of
from sage.core.sections import Feature
from sage.core.seeds import mix
from sage.tables.ids import TEXT, hash_text
from sage.tables.pretrained import encoded_column
from sage.tables.sources import is_list

MOST_TOKENS = 1 << 17
_NUMBER_LIMIT = 5.0
_BETWEEN_TAGS = r"""['"][,\s]+['"]"""


def _dense_column(name: str, feature: Feature) -> str | None:
    if feature.encoder and feature.kind == "text":
        return encoded_column(name)
    return name if feature.kind in ("number", "vector") else None


def vector_widths(features: dict[str, Feature], table: pa.Table) -> dict[str, int]:
    columns = {name: _dense_column(name, it) for name, it in features.items() if it.kind != "number"}
    return {name: pc.max(pc.list_value_length(table[it])).as_py() or 0 for name, it in columns.items() if it}


def _numbers(values: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(values.cast(pa.float64(), safe=False).fill_null(np.nan))


def _canonical(terms: pa.Array) -> pa.Array:
    """One spelling of flags and numbers, whether a file's other rows made its column text or not."""
    distinct = pc.dictionary_encode(terms)
    words = pc.utf8_normalize(distinct.dictionary, "NFC")
    words = pc.if_else(pc.match_substring_regex(words, "(?i)^(true|false)$"), pc.utf8_lower(words), words)
    words = pc.replace_substring_regex(words, r"^(-?\d+)(?:\.0+|(\.\d*[1-9])0+)$", r"\1\2")
    return words.take(distinct.indices)


def split_tags(text: pa.Array, separator: str) -> pa.Array:
    """CSV writers spell a list as ['a', 'b']."""
    inner = pc.replace_substring_regex(pc.utf8_trim(text, "[]'\" "), _BETWEEN_TAGS, "\x1f")
    inner = pc.if_else(pc.match_substring_regex(text, "['\"]"), inner, pc.replace_substring(inner, ",", "\x1f"))
    listed = pc.match_substring_regex(text, r"^\[.*\]$")
    return pc.split_pattern(pc.if_else(listed, inner, pc.replace_substring(text, separator, "\x1f")), "\x1f")


def _terms(values: pa.ChunkedArray, name: str, feature: Feature) -> tuple[np.ndarray, np.ndarray]:
    """The row and the hash of each term."""
    lists = values.combine_chunks()
    try:
        if not is_list(lists.type):
            lists = lists.cast(TEXT)
            if feature.kind == "text":
                lists = pc.split_pattern_regex(pc.utf8_lower(pc.utf8_normalize(lists, "NFKC")), r"[^\pL\pN\pM]+")
            elif feature.kind == "tags":
                lists = split_tags(lists, feature.separator)
            else:
                lists = pa.LargeListArray.from_arrays(np.arange(len(lists) + 1), lists)
        terms = pc.utf8_trim_whitespace(lists.flatten().cast(TEXT))
        terms = terms if feature.kind == "text" else _canonical(terms)
    except pa.ArrowException:
        raise DataError(f"column {name!r} holds {values.type}, which cannot be {feature.kind}. Drop it.") from None
    filled = np.asarray(pc.not_equal(terms, "").fill_null(False))
    rows = np.repeat(np.arange(len(lists)), np.asarray(pc.list_value_length(lists).fill_null(0)))[filled]
    hashes = hash_text(terms.filter(filled))
    if feature.kind != "text":
        return rows, hashes
    adjacent = rows[1:] == rows[:-1]
    pairs = (mix(hashes[:-1].view(np.uint64)).view(np.int64) + hashes[1:])[adjacent]
    return np.concatenate([rows, rows[1:][adjacent]]), np.concatenate([hashes, pairs])


@dataclass(frozen=True)
class Transforms:
    """`fitted` holds, for each column, its `scale`, its `width`, or its `terms` and their `weights`."""

    features: dict[str, Feature]
    fitted: dict[str, np.ndarray]

    @classmethod
    def fit(cls, features: dict[str, Feature], table: pa.Table, widths: dict[str, int] | None = None) -> Transforms:
        """Given the vectors' `widths`, the table may be a sample, and need not have the vectors."""
        fitted, widths = {}, vector_widths(features, table) if widths is None else widths
        for name, feature in features.items():
            if feature.kind == "number":
                known = np.sort(_numbers(table[name].drop_null()))
                fitted[f"{name}/scale"] = np.array([known.mean(), known.std() or 1.0] if len(known) else [0.0, 1.0])
            elif _dense_column(name, feature):
                fitted[f"{name}/width"] = np.array([widths[name]])
            else:
                rows, hashes = _terms(table[name], name, feature)
                terms, codes = np.unique(hashes, return_inverse=True)
                counts = np.bincount(Ragged.from_pairs(rows, codes, len(table)).values, minlength=len(terms))
                # A term that one row has cannot say what two rows share.
                common = np.argsort(-counts, kind="stable")[: min(np.sum(counts > 1), MOST_TOKENS)]
                common.sort()
                fitted[f"{name}/terms"] = terms[common]
                fitted[f"{name}/weights"] = np.log1p(len(table) / counts[common]).astype(np.float32)
        return cls(features, fitted)

    @property
    def widths(self) -> dict[str, int]:
        """Dense columns that each feature fills."""
        return {
            name: 2 if feature.kind == "number" else int(self.fitted[f"{name}/width"][0])
            for name, feature in self.features.items()
            if _dense_column(name, feature)
        }

    @property
    def dense_width(self) -> int:
        return sum(self.widths.values())

    @property
    def token_count(self) -> int:
        return sum(len(values) for key, values in self.fitted.items() if key.endswith("/terms"))

    def apply(self, table: pa.Table, borrowing: bool = False) -> FeatureRows:
        """With `borrowing`, the dense part may be a read-only view of the table."""
        return FeatureRows(self._dense(table, borrowing), *self._bags(table))

    def _dense(self, table: pa.Table, borrowing: bool) -> np.ndarray:
        dense = np.zeros((len(table), self.dense_width), np.float32)
        start = 0
        for name, width in self.widths.items():
            values, out = table[_dense_column(name, self.features[name])], dense[:, start : start + width]
            start += width
            present = np.asarray(values.is_valid())
            if self.features[name].kind == "number":
                mean, spread = self.fitted[f"{name}/scale"]
                out[:, 0] = np.nan_to_num((_numbers(values) - mean) / spread).clip(-_NUMBER_LIMIT, _NUMBER_LIMIT)
                out[:, 1] = present
            elif width and present.any():
                vectors = np.asarray(pc.list_flatten(values), np.float32).reshape(-1, width)
                if borrowing and vectors.shape == dense.shape:
                    return vectors
                out[slice(None) if present.all() else present] = vectors
        return dense

    def _bags(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each feature's terms, weighted by rarity and scaled to unit length."""
        owners, tokens, weights, first = [np.empty(0, np.int64)], [np.empty(0, np.int64)], [np.empty(0)], 0
        for name, feature in self.features.items():
            terms = self.fitted.get(f"{name}/terms")
            if terms is None or not len(terms):
                continue
            rows, hashes = _terms(table[name], name, feature)
            codes = np.minimum(np.searchsorted(terms, hashes), len(terms) - 1)
            known = terms[codes] == hashes
            bags = Ragged.from_pairs(rows[known], codes[known], len(table))
            rarity = self.fitted[f"{name}/weights"][bags.values]
            owners.append(bags.owners)
            tokens.append(bags.values + first)
            weights.append(rarity / np.sqrt(np.bincount(owners[-1], rarity**2))[owners[-1]])
            first += len(terms)
        rows = np.concatenate(owners)
        order = np.argsort(rows, kind="stable")
        offsets = offsets_of(np.bincount(rows, minlength=len(table)))
        return (
            offsets,
            np.concatenate(tokens)[order].astype(np.int32),
            np.concatenate(weights)[order].astype("f4"),
        )
