"""Predictions for the sentences of a file: as a table, or written into the file's own lines."""

import gzip
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.errors import QueryError
from sage.core.files import Folder, absolute
from sage.evaluation.texts import entities
from sage.query.output import write_tables
from sage.query.published import Published
from sage.tables.text.examples import Reader
from sage.tables.text.labels import LABELS, Labels
from sage.tables.text.sentences import Sentence, read_sentences, sentences_text
from sage.tasks.registry import task_class
from sage.tasks.text.base import TextTask
from sage.tasks.text.translate import spelled

_NUMBER, _TEXT = pa.int64(), pa.string()
_LIKE_A_TABLE = re.compile(r"(?i)(\.(parquet|csv|tsv|jsonl?|xlsx)(\.gz)?|/)$").search
_COLUMNS = {
    "label-roles": {"predicate": _NUMBER, "argument": _NUMBER, "text": _TEXT, "label": _TEXT},
    "tag": {"first": _NUMBER, "last": _NUMBER, "text": _TEXT, "label": _TEXT},
    "extract-relations": {"source": _TEXT, "target": _TEXT, "label": _TEXT},
    "translate": {"translation": _TEXT},
}


def _rows(task: str, kind: Labels, sentence: Sentence, labels: list[str], scores: np.ndarray) -> Iterator[tuple]:
    """The task's columns and a score. Words are counted from 1, as in the file."""
    words, questions = [word.fields["form"] for word in sentence.tokens], kind.questions(sentence) or []
    if task == "label-roles":
        for at, label in enumerate(labels):
            question, token = divmod(at, len(words))
            if label != "_":
                yield questions[question][1], token + 1, words[token], label, scores[at]
    elif task == "tag":
        for start, stop, label in entities(labels):
            yield start + 1, stop, " ".join(words[start:stop]), label, scores[start:stop].min()
    elif task == "extract-relations":
        for (a, b, c, d), label, score in zip(questions, labels, scores, strict=True):
            yield " ".join(words[a:b]), " ".join(words[c:d]), label, score
    else:
        yield labels[0], np.exp(scores)


def _labelled(published: Published, given: Any, edges: Any) -> tuple[list[Sentence], pa.Table]:
    job = published.job
    if not isinstance(given, str | os.PathLike):
        raise QueryError(f"The task {job.task} labels the sentences of a file. Name a CoNLL-U file.")
    parses = next(iter(edges.values())) if isinstance(edges, dict) else edges
    task = task_class(job)(published.graph, "all", published.network)
    assert isinstance(task, TextTask)
    sentences, kind = list(read_sentences(absolute(given))), LABELS[job.task](task.options.label)
    asked, table = Reader(job, parses and absolute(parses)).questions(sentences)
    numbers, rows = np.cumsum([bool(it.tokens) for it in sentences]) - 1, []
    for at, (chosen, scores) in zip(asked, task.guesses(task.part_of(table)) if asked else [], strict=True):
        names = task.label_names
        labels = [spelled(names, chosen)] if job.task == "translate" else [names[it] for it in chosen]
        rows += [(numbers[at], *row) for row in _rows(job.task, kind, sentences[at], labels, scores)]
        kind.write(sentences[at], labels)
    schema = pa.schema({"sentence": _NUMBER, **_COLUMNS[job.task], "score": pa.float32()})
    return sentences, pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)


def predict(published: Published, given: Any, *, edges: Any = None) -> pa.Table:
    """`edges` is CoNLL-U with the parses of an IOB2 file's sentences, in place of the job's `text.syntax`."""
    return _labelled(published, given, edges)[1]


def write(published: Published, given: Any, to: Any, *, edges: Any = None) -> pa.Table:
    """The input with its labels replaced, unless the name is a table's."""
    (sentences, table), (folder, _, name) = _labelled(published, given, edges), absolute(to).rpartition("/")
    if _LIKE_A_TABLE(os.fspath(to)):
        write_tables([table], to)
        return table
    text = sentences_text(sentences).encode()
    with Folder(folder or "/").writing(name, mirrored=False) as path:
        path.write_bytes(gzip.compress(text, mtime=0) if name.endswith(".gz") else text)
    return table
