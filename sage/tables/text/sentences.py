"""Files with a word a line: CoNLL-U, and IOB2 columns. A sentence keeps its lines, so that it can be written back."""

import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from sage.core.errors import DataError, needing
from sage.core.files import file_system, is_url, redact
from sage.tables.sources import Source
from sage.tables.text import columns

with needing("text", "Reading CoNLL-U"):
    from conllu.exceptions import ParseException
    from conllu.parser import DEFAULT_FIELDS, parse_comment_line, parse_id_value, parse_int_value, parse_line

COLUMNS = len(DEFAULT_FIELDS)
_UNDECODED = re.compile("[\udc80-\udcff]").search
# Other fields stay as written: their grammar matters only to a job that uses them.
_PARSERS: Any = {
    "id": lambda cells, at: parse_id_value(cells[at]),
    "head": lambda cells, at: parse_int_value(cells[at]),
}


@dataclass
class Word:
    """A token, or a node that is not one. `row` is its place among the sentence's lines."""

    row: int
    cells: list[str]
    fields: dict[str, Any]

    def attribute(self, name: str) -> str | None:
        pairs = (part.partition("=") for part in self.fields.get("misc", "").split("|"))
        return next((value for key, _, value in pairs if key == name), None)


@dataclass
class Sentence:
    """`columnar` says that it is IOB2 and not CoNLL-U. `comments` has each key's rows and values."""

    file: str
    first_line: int
    lines: list[str]
    columnar: bool
    tokens: list[Word] = field(default_factory=list)
    others: list[Word] = field(default_factory=list)
    comments: dict[str, list[tuple[int, str]]] = field(default_factory=dict)

    def error(self, row: int, problem: str) -> DataError:
        return DataError(f"{self.file}, line {self.first_line + row}: {problem}")

    def comment(self, key: str) -> tuple[int, str]:
        """The row and value of a comment that the job reads; the value is empty if there is none."""
        first, *more = self.comments.get(key, [(0, "")])
        if more:
            raise self.error(more[0][0], f"the sentence has the comment {key!r} twice. Keep one.")
        return first

    def set_cells(self, word: Word, cells: list[str]) -> None:
        self.lines[word.row] = "\t".join(cells)

    def set_attribute(self, word: Word, name: str, value: str) -> None:
        kept = [it for it in word.cells[COLUMNS - 1].split("|") if it not in ("_", "") and it.partition("=")[0] != name]
        self.set_cells(word, [*word.cells[: COLUMNS - 1], "|".join([*kept, f"{name}={value}"]), *word.cells[COLUMNS:]])

    def set_comment(self, key: str, value: str) -> None:
        if key in self.comments:
            self.lines[self.comment(key)[0]] = f"# {key} = {value}"
        else:
            first = next(row for row, line in enumerate(self.lines) if not line.startswith("#"))
            self.lines[first] = f"# {key} = {value}\n{self.lines[first]}"  # so that no row moves


def _add_conllu(sentence: Sentence, row: int, cells: list[str]) -> None:
    if len(cells) < COLUMNS:
        raise sentence.error(row, f"found {len(cells)} columns. CoNLL-U has {COLUMNS}, with tabs between them.")
    try:
        word = Word(row, cells, parse_line(sentence.lines[row], DEFAULT_FIELDS, _PARSERS))
    except (ParseException, ValueError) as error:
        raise sentence.error(row, f"{error} Fix the line.") from None
    number = word.fields["id"]
    if isinstance(number, tuple):
        sentence.others += [word] * (number[1] == ".")  # a range, such as 3-4, only spells its tokens
    elif number == len(sentence.tokens) + 1:
        sentence.tokens.append(word)
    else:
        raise _out_of_order(sentence, row, cells[0])


def _out_of_order(sentence: Sentence, row: int, number: str) -> DataError:
    return sentence.error(
        row,
        f"the id is {number!r}, where {len(sentence.tokens) + 1} comes next. "
        "Number each sentence's words from 1, and put an empty line between sentences.",
    )


def _add_columnar(sentence: Sentence, row: int, numbered: bool) -> None:
    cells = columns.cells_of(sentence.lines[row])
    if numbered and cells[0] != str(len(sentence.tokens) + 1):
        raise _out_of_order(sentence, row, cells[0])
    if numbered and len(cells) < 2:
        raise sentence.error(row, "the id has no word after it. Add the word.")
    fields = {"form": cells[int(numbered)], "tag at": 2 if numbered else max(len(cells) - 1, 1)}
    sentence.tokens.append(Word(row, cells, fields))


def _parse(sentence: Sentence, numbered: bool) -> Sentence:
    for row, line in enumerate(sentence.lines):
        if (not sentence.tokens and columns.is_comment(line, numbered)) if sentence.columnar else line.startswith("#"):
            for key, value in parse_comment_line(line) or [(line[1:].partition("=")[0].strip(), "")]:
                sentence.comments.setdefault(key, []).append((row, value or ""))
        elif sentence.columnar:
            _add_columnar(sentence, row, numbered)
        else:
            _add_conllu(sentence, row, line.split("\t"))
    if not sentence.tokens and (sentence.others or sentence.comments.keys() & {"sent_id", "text"}):
        raise sentence.error(0, "the sentence has no words. Remove it.")
    return sentence


def _blocks(file: Any, place: str) -> Iterator[tuple[int, list[str]]]:
    """Each run of lines that are not empty, after the number of its first."""
    text = io.TextIOWrapper(file, "utf-8", "surrogateescape")
    lines = enumerate((line.lstrip("\ufeff").rstrip(" \n") for line in text), 1)  # joined files each have a BOM
    for filled, run in groupby(lines, lambda it: bool(it[1].strip())):
        block = list(run)
        if odd := [number for number, line in block if _UNDECODED(line)]:
            raise DataError(f"{place}, line {odd[0]}: this is not UTF-8 text. Save the file as UTF-8.")
        if filled:
            yield block[0][0], [line for _, line in block]


def text_files(path: Any) -> Source:
    """A file, a folder or a glob."""
    if not isinstance(path, str):
        raise DataError("Sentences are read from files, not from a table. Give the path of a CoNLL-U file.")
    system, root = file_system(path)
    try:
        return Source(f"{path}/*" if system.isdir(root) else path)
    except DataError as error:
        raise DataError(str(error).replace("Parquet or CSV ", "")) from None


def read_sentences(path: Any) -> Iterator[Sentence]:
    """In order. One that has no tokens is a block of comments."""
    for name in text_files(path).files:
        system = file_system(path)[0]
        place = redact(system.unstrip_protocol(name)) if is_url(path) else name
        columnar = place.lower().removesuffix(".gz").endswith((".iob2", ".iob", ".bio"))
        try:
            with system.open(name, compression="infer") as file:
                blocks = list(_blocks(file, place))
        except (OSError, EOFError, zlib.error) as error:
            raise DataError(f"{place}: cannot be read ({redact(str(error))}). Check the file.") from None
        numbered = columnar and columns.is_numbered(line for _, lines in blocks for line in lines)
        yield from (_parse(Sentence(place, first, lines, columnar), numbered) for first, lines in blocks)


def sentences_text(sentences: list[Sentence]) -> str:
    return "".join("\n".join(sentence.lines) + "\n\n" for sentence in sentences)
