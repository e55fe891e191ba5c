"""The labels of a classification task, and which part of the split each labelled row is in."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sage.core.errors import DataError
from sage.core.ragged import Ragged
from sage.core.seeds import derive, uniform
from sage.store.graph import StoredGraph
from sage.store.holdout import TEST, TRAIN, VALID, random_parts
from sage.tables.sources import is_list, is_text

NONE = -1
_SPLITS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("valid", "val", "validation", "dev"), VALID),
    "test": TEST,
    **dict.fromkeys(("", "none", "unused"), NONE),
}


def _filled(values: pa.Array) -> np.ndarray:
    return ~values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)


class Labels:
    """`lists` has each row's classes, as places in `classes`. A row that is not `known` has a null label."""

    def __init__(self, graph: StoredGraph) -> None:
        self._graph, self._nodes = graph, graph.job.nodes[graph.job.candidate_type]
        name, separator = str(self._nodes.label), self._nodes.label_separator
        values = self._column(name)
        if separator and not is_list(values.type):
            values = pc.split_pattern(values.cast(pa.string()), separator)
        self.known, self.several = _filled(values), is_list(values.type)
        owners = np.arange(len(values))
        if self.several:
            owners, values = np.repeat(owners, np.asarray(pc.list_value_length(values).fill_null(0))), values.flatten()
            if separator and is_text(values.type):
                values = pc.utf8_trim_whitespace(values)
                values = pc.if_else(pc.equal(values, ""), None, values)
        if pa.types.is_nested(values.type):
            raise DataError(f"The label column {name!r} holds {values.type}. Give each row a label, or a list of them.")
        owners, values = owners[_filled(values)], values.filter(_filled(values))
        if len(values.unique()) < 2:
            raise DataError(
                f"The label column {name!r} has {len(values.unique())} distinct labels. It needs two or more."
            )
        self.classes = values.unique().sort()
        self.lists = Ragged.from_pairs(owners, np.asarray(pc.index_in(values, self.classes)), len(self.known))

    def _column(self, name: str) -> pa.Array:
        return self._graph.columns(self._graph.job.candidate_type, [name]).column(0).combine_chunks()

    def targets(self, rows: np.ndarray) -> np.ndarray:
        """Each row's class or, where a row may have several, a flag for each class."""
        lists = self.lists.take(rows)
        if not self.several:
            return lists.values
        flags = np.zeros((len(rows), len(self.classes)), bool)
        flags[lists.owners, lists.values] = True
        return flags

    @property
    def _keys(self) -> np.ndarray:
        return self._graph.keys[self._graph.candidates.start : self._graph.candidates.stop]

    def parts(self) -> np.ndarray:
        """TRAIN, VALID, TEST or NONE."""
        graph, name = self._graph, self._nodes.split
        if name is None or graph.job.folds:
            return np.where(self.known, random_parts(self._keys, *graph.fractions, graph.job.seed), NONE)
        text = pc.utf8_lower(pc.utf8_trim_whitespace(self._column(name).cast(pa.string()))).dictionary_encode()
        names = text.dictionary.to_pylist()
        if odd := set(names) - _SPLITS.keys():
            raise DataError(
                f"The split column {name!r} holds {min(odd)!r}. Use train, valid or test, or leave it empty. "
                "If it numbers folds, set split.folds."
            )
        parts = np.array([*(_SPLITS[it] for it in names), NONE])[np.asarray(text.indices.fill_null(-1))]
        return np.where(self.known, parts, NONE)

    def folds(self) -> np.ndarray:
        """The fold that holds each row out, or NONE. With no split column, each class is dealt out evenly."""
        count, name, rows = self._graph.job.folds, self._nodes.split, np.flatnonzero(self.known)
        folds = np.full(len(self.known), NONE)
        if name is None:
            if len(rows) < count:
                raise DataError(f"split.folds is {count}, but only {len(rows)} rows have a label. Lower it.")
            first_classes = np.append(self.lists.values, 0)[self.lists.offsets[rows]]
            draws = uniform(self._keys[rows], derive(self._graph.job.seed, "folds"))
            folds[rows[np.lexsort((draws, first_classes))]] = np.arange(len(rows)) % count
            return folds
        values = self._column(name).take(rows)
        names = values.filter(_filled(values)).unique().sort()
        if len(names) != count:
            raise DataError(
                f"split.folds is {count}, but the split column {name!r} names {len(names)} folds among the labelled "
                "rows. Make them agree, or remove the column from the job to draw the folds at random."
            )
        folds[rows] = np.asarray(pc.index_in(values, names).fill_null(NONE))
        return folds
