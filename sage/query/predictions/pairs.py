"""Labels for pairs of a premise and a hypothesis."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.errors import QueryError
from sage.core.files import absolute
from sage.core.ragged import owners_of
from sage.core.sections import as_source
from sage.query.published import Published
from sage.sampling.concepts import Extractor, Selected
from sage.tables.text.examples import Reader
from sage.tasks.text.entail import Entail

_SIDES = np.array(["neighbour", "premise", "hypothesis", "both"])


def _lists(offsets: np.ndarray, **columns: Any) -> pa.Array:
    return pa.LargeListArray.from_arrays(offsets, pa.StructArray.from_arrays(list(columns.values()), list(columns)))


def _subgraphs(extractor: Extractor, found: Selected) -> Iterator[tuple[str, pa.Array]]:
    names = pa.array([extractor.knowledge.names[it] for it in found.concepts], pa.string())
    yield "concepts", _lists(found.pairs, name=names, side=pa.array(_SIDES[found.sides]), score=pa.array(found.scores))
    tails = owners_of(found.offsets)
    coded = (found.relations % 2).any()
    once = np.flatnonzero(found.relations % 2 == 0 if coded else found.sources < tails)  # each is listed at both ends
    relations = pa.array(extractor.knowledge.relations).take(found.relations[once] // 2)
    ends = {"head": names.take(found.sources[once]), "relation": relations, "tail": names.take(tails[once])}
    yield "facts", _lists(np.searchsorted(tails[once], found.pairs), **ends)


def predict(published: Published, given: Any, *, subgraph: bool = False) -> pa.Table:
    """`label` and each class's probability, a row a pair. With `subgraph`, also the `concepts` and `facts` used."""
    task = Entail(published.graph, "all", published.network)
    if subgraph and not task.extractor:
        raise QueryError("This model has no text.knowledge, so it uses no subgraph. Leave the option out.")
    try:
        source = absolute(given) if isinstance(given, str | os.PathLike) else as_source(given)
    except ValueError:
        columns = f"{task.options.premise!r} and {task.options.hypothesis!r}"
        raise QueryError(f"The task entail labels pairs. Give a file or a table with the columns {columns}.") from None
    part, names = task.part_of(Reader(published.job).pairs(source, labelled=False)), task.label_names
    chances = np.array([scores for _, scores in task.guesses(part)], np.float32).reshape(-1, len(names))
    headings = [f"probability of {it}" if it in ("label", "concepts", "facts") else it for it in names]
    found = {"label": pa.array(names).take(chances.argmax(1)), **dict(zip(headings, chances.T, strict=True))}
    if subgraph and task.extractor:
        found |= _subgraphs(task.extractor, task.extractor.select(part.examples.pairs, task.options.threshold))
    return pa.table(found)
