"""Every text task's input as one kind of table, with a row for each sentence or pair."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sage.core.errors import DataError
from sage.core.files import redact
from sage.core.job import Job
from sage.tables.sources import Rows, Source, is_text

if TYPE_CHECKING:  # pairs need no CoNLL-U
    from sage.tables.text.sentences import Sentence

_TEXTS, _NUMBERS = pa.large_list(pa.string()), pa.large_list(pa.int32())
# `words` has the `length` tokens, and then the nodes that are not tokens. `features` has as many for each as the job
# names. An arc is `graph:label`. `spans` has four numbers a question; a pair's are its premise and its hypothesis.
SCHEMA = pa.schema(
    {
        "words": _TEXTS,
        "length": pa.int32(),
        "features": _TEXTS,
        **dict.fromkeys(("heads", "dependents"), _NUMBERS),
        "arcs": _TEXTS,
        "spans": _NUMBERS,
        "labels": _TEXTS,
    }
)
# To `re`, an accent or a vowel sign is not part of a word.
_MARKS = "".join(it for it in map(chr, range(0x300, 0x20000)) if unicodedata.category(it)[0] == "M")
WORD = re.compile(rf"\w+(?:(?![\0-\x7f])[{_MARKS}]+\w*)*|\S")
_AGREEING = 0.9  # of a sentence's words, with its parse's: releases of a treebank differ a little


def split_words(text: str) -> list[str]:
    return WORD.findall(unicodedata.normalize("NFC", text))


@lru_cache(1 << 16)
def _shape(word: str) -> str:
    kinds = "".join("X" if it.isupper() else "x" if it.isalpha() else "d" if it.isdigit() else it for it in word)
    return re.sub(r"(.)\1+", r"\1\1", kinds)[:6]


_FROM_FORM: dict[str, Callable[[str], str]] = {
    "form": str.lower,
    "shape": _shape,
    "suffix": lambda word: word[-3:].lower(),
}


def _features(names: list[str], words: Iterable[Mapping[str, Any]]) -> list[str | None]:
    values = (
        (it, _FROM_FORM[it](word["form"]) if it in _FROM_FORM else word.get(it)) for word in words for it in names
    )
    return [None if value in (None, "_") else f"{name}={value}" for name, value in values]


def _agreement(sentence: "Sentence", parse: "Sentence") -> float:
    if len(parse.tokens) != len(sentence.tokens):
        return 0.0
    words = zip(sentence.tokens, parse.tokens, strict=True)
    return sum(own.fields["form"].lower() == it.fields["form"].lower() for own, it in words) / len(parse.tokens)


def _as_table(rows: Iterator[dict[str, Any]]) -> pa.Table:
    tables, held = list[pa.Table](), []
    for row in rows:
        held.append({name: row.get(name, []) for name in SCHEMA.names})
        if len(held) == 4096:
            tables, held = [*tables, pa.Table.from_pylist(held, SCHEMA)], []
    return pa.concat_tables([*tables, pa.Table.from_pylist(held, SCHEMA)]).combine_chunks()


class Reader:
    """`notes` counts what was passed over. `syntax` stands in for the job's."""

    def __init__(self, job: Job, syntax: Any = None) -> None:
        assert job.text
        self.job, self.options, self.notes, self._syntax = job, job.text, Counter[str](), syntax or job.text.syntax

    def stamp(self, path: Any) -> list[str]:
        """Changes whenever what is read from this path may have."""
        if self.job.task == "entail":
            return [Source(path).stamp()]
        from sage.tables.text.sentences import text_files

        return [text_files(it).stamp() for it in (path, self._syntax) if it is not None]

    def labelled(self, path: Any, classes: list[str] | None = None) -> pa.Table:
        """A pair's label must be one of the `classes`, if they are given."""
        if self.job.task == "entail":
            table = self.pairs(path, True, classes)
        else:
            from sage.tables.text.sentences import read_sentences

            table = _as_table(filter(None, (self._row(sentence, True) for sentence in read_sentences(path))))
        if not len(table):
            place = redact(path) if isinstance(path, str) else "The table"
            raise DataError(f"{place} has nothing for the task {self.job.task}. See its page in the docs for the form.")
        return table

    def check_graphs(self, table: pa.Table) -> None:
        """Refuse to train on a graph that no sentence has, which is most likely a misspelling."""
        found = {it.partition(":")[0] for it in table["arcs"].combine_chunks().flatten().unique().to_pylist()}
        if self.job.task != "entail" and (absent := [it for it in self.options.graphs if it not in found]):
            raise DataError(
                f"text.graphs: no sentence has an arc of {absent[0]!r}. "
                "Name `dependencies`, `enhanced`, `roles` or an attribute in MISC that the files have."
            )

    def questions(self, sentences: "list[Sentence]") -> tuple[list[int], pa.Table]:
        """The sentences that ask the task something, and their rows."""
        rows = {number: row for number, it in enumerate(sentences) if (row := self._row(it, False))}
        return list(rows), _as_table(iter(rows.values()))

    @cached_property
    def _parses(self) -> "dict[str, list[Sentence]]":
        from sage.tables.text.sentences import read_sentences

        parses: "dict[str, list[Sentence]]" = {}
        for parse in read_sentences(self._syntax):
            if not parse.columnar and (name := parse.comment("sent_id")[1]):
                parses.setdefault(name, []).append(parse)
        return parses

    def _parse_of(self, sentence: "Sentence") -> "Sentence":
        if not sentence.columnar:
            return sentence
        if self.job.task != "tag":
            raise sentence.error(0, f"the task {self.job.task} reads CoNLL-U, not IOB2 columns. Give a .conllu file.")
        if self._syntax is None:
            if self.options.graphs:
                raise sentence.error(0, "IOB2 holds no graph. Name CoNLL-U in text.syntax, or set text.graphs to [].")
            return sentence
        name = sentence.comment("sent_id")[1]
        parse = max(self._parses.get(name, []), key=partial(_agreement, sentence), default=None)
        if parse and _agreement(sentence, parse) >= _AGREEING:
            return parse
        if self.options.unparsed == "error":
            raise sentence.error(
                0,
                f"{redact(self._syntax)} has no sentence of these words with the sent_id {name!r}. "
                "Add its parse (in `sage predict`, with --edges FILE), or train with text.unparsed: keep.",
            )
        self.notes["have no parse, and are read without a graph"] += 1
        return sentence

    def _row(self, sentence: "Sentence", labelled: bool) -> dict[str, Any] | None:
        from sage.tables.text.graphs import arcs
        from sage.tables.text.labels import LABELS

        options, labels = self.options, LABELS[self.job.task](self.options.label)
        if not sentence.tokens:
            return None
        if options.skip in sentence.comments:
            self.notes[f"have the comment {options.skip!r}, and are left out"] += 1
            return None
        if len(sentence.tokens) > options.max_length:
            problem = f"the sentence has {len(sentence.tokens)} words. Split it, or raise text.max_length"
            raise sentence.error(0, f"{problem} from {options.max_length}.")
        parse, questions = self._parse_of(sentence), labels.questions(sentence)
        links = [(*arc, graph) for graph in options.graphs * (not parse.columnar) for arc in arcs(parse, graph)]
        answers = labels.read(sentence) if labelled else []
        if self.job.task == "translate" and len(answers) > options.max_length:
            raise sentence.error(0, f"the translation has {len(answers)} words. Split it, or raise text.max_length.")
        if questions == []:
            self.notes["mark nothing to label, and are left out"] += 1
            return None
        tokens = [
            {**it.fields, "form": own.fields["form"]} for it, own in zip(parse.tokens, sentence.tokens, strict=True)
        ]
        nodes = [*tokens, *(it.fields for it in parse.others)]
        return {
            "words": [node["form"] for node in nodes],
            "length": len(tokens),
            "features": _features(list(options.features), nodes),
            "heads": [link[0] for link in links],
            "dependents": [link[1] for link in links],
            "arcs": [f"{graph}:{label}" for _, _, label, graph in links],
            "spans": [end for question in questions or [] for end in question],
            "labels": answers,
        }

    def _side(self, rows: Rows, column: str) -> list[list[str]]:
        values = rows.column(column)
        values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        texts = values.to_pylist() if is_text(values.type) else [None] * len(values)
        words = [split_words(text or "") for text in texts]
        lengths = np.array(list(map(len, words)))
        if (lengths == 0).any():
            raise rows.error(column, lengths == 0, "{} is not a sentence. Fill it in, or remove the row.")
        if (long := lengths > self.options.max_length).any():
            raise rows.error(column, long, f"{{}} has over {self.options.max_length} words. Raise text.max_length.")
        return words

    def _pair_labels(self, rows: Rows, column: str, classes: list[str] | None) -> list[str | None]:
        labels = [None if it is None else str(it).strip() or None for it in rows.column(column).to_pylist()]
        bad = np.array(
            [it is None or (classes is not None and it not in (*classes, self.options.skip)) for it in labels]
        )
        if bad.any():
            known = f"one of {', '.join(classes)}" if classes else "a label"
            raise rows.error(column, bad, f"{{}} is not {known}. Fix the row, or name the value in text.skip.")
        return labels

    def pairs(self, path: Any, labelled: bool, classes: list[str] | None = None) -> pa.Table:
        options = self.options
        sides, column = [options.premise, options.hypothesis], options.label or "label"

        def each() -> Iterator[dict[str, Any]]:
            for rows in Source(path).read(sides + [column] * labelled):
                labels = self._pair_labels(rows, column, classes) if labelled else [None] * len(rows.table)
                if labelled and options.skip in labels:
                    kept = np.array([it != options.skip for it in labels])
                    self.notes[f"have the label {options.skip!r}, and are left out"] += int((~kept).sum())
                    rows, labels = rows.filter(kept), [it for it in labels if it != options.skip]
                for first, second, label in zip(*(self._side(rows, it) for it in sides), labels, strict=True):
                    words = [*first, *second]
                    yield {
                        "words": words,
                        "length": len(words),
                        "features": _features(list(options.features), ({"form": word} for word in words)),
                        "spans": [0, len(first), len(first), len(words)],
                        "labels": [label] * labelled,
                    }

        return _as_table(each())
