"""Files with a word a line: CoNLL-U, and IOB2 columns. A sentence keeps its lines, so that it can be written back."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sage.core.errors import DataError, needing
from sage.core.files import file_system, is_url, redact
from sage.tables.sources import Source

with needing("text", "Reading CoNLL-U"):
    from conllu.exceptions import ParseException
    from conllu.parser import DEFAULT_FIELDS, parse_comment_line, parse_id_value, parse_int_value, parse_line

COLUMNS = len(DEFAULT_FIELDS)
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
    """`columnar` says that it is IOB2 and not CoNLL-U. `comments` has each key's row and value."""

    file: str
    first_line: int
    lines: list[str]
    columnar: bool
    tokens: list[Word] = field(default_factory=list)
    others: list[Word] = field(default_factory=list)
    comments: dict[str, tuple[int, str]] = field(default_factory=dict)

    def error(self, row: int, problem: str) -> DataError:
        return DataError(f"{self.file}, line {self.first_line + row}: {problem}")

    def comment(self, key: str) -> str | None:
        return self.comments[key][1] if key in self.comments else None

    def set_cells(self, word: Word, cells: list[str]) -> None:
        self.lines[word.row] = "\t".join(cells)

    def set_attribute(self, word: Word, name: str, value: str) -> None:
        kept = [it for it in word.cells[COLUMNS - 1].split("|") if it != "_" and it.partition("=")[0] != name]
        self.set_cells(word, [*word.cells[: COLUMNS - 1], "|".join([*kept, f"{name}={value}"]), *word.cells[COLUMNS:]])

    def set_comment(self, key: str, value: str) -> None:
        if key in self.comments:
            self.lines[self.comments[key][0]] = f"# {key} = {value}"
        else:
            first = next(row for row, line in enumerate(self.lines) if not line.startswith("#"))
            self.lines[first] = f"# {key} = {value}\n{self.lines[first]}"  # so that no row moves


def _add_conllu(sentence: Sentence, row: int, cells: list[str]) -> None:
    if len(cells) < COLUMNS:
        raise sentence.error(row, f"found {len(cells)} columns. CoNLL-U has {COLUMNS}, with tabs between them.")
    try:
        word = Word(row, cells, parse_line(sentence.lines[row], DEFAULT_FIELDS, _PARSERS))
    except ParseException as error:
        raise sentence.error(row, f"{error} Fix the line.") from None
    number = word.fields["id"]
    if isinstance(number, tuple):
        sentence.others += [word] * (number[1] == ".")  # a range, such as 3-4, only spells its tokens
    elif number == len(sentence.tokens) + 1:
        sentence.tokens.append(word)
    else:
        raise sentence.error(
            row,
            f"the id is {cells[0]!r}, where {len(sentence.tokens) + 1} comes next. "
            "Number each sentence's words from 1, and put an empty line between sentences.",
        )


def _add_columnar(sentence: Sentence, row: int, cells: list[str]) -> None:
    """`number word tag ...` as in Universal NER, or else `word ... tag`."""
    numbered = len(cells) > 2 and cells[0] == str(len(sentence.tokens) + 1)
    numbered &= not sentence.tokens or bool(sentence.tokens[0].fields["numbered"])
    fields = {"form": cells[int(numbered)], "numbered": numbered, "tag at": 2 if numbered else max(len(cells) - 1, 1)}
    sentence.tokens.append(Word(row, cells, fields))


def _parse(file: str, first_line: int, lines: list[str]) -> Sentence:
    sentence = Sentence(file, first_line, lines, file.lower().removesuffix(".gz").endswith((".iob2", ".iob", ".bio")))
    for row, line in enumerate(lines):
        if line.startswith("#") and not (sentence.columnar and (sentence.tokens or "\t" in line)):
            sentence.comments |= {key: (row, value or "") for key, value in parse_comment_line(line)}
            continue
        cells = line.split("\t") if "\t" in line or not sentence.columnar else line.split()
        (_add_columnar if sentence.columnar else _add_conllu)(sentence, row, cells)
    if not sentence.tokens and (sentence.others or sentence.comments.keys() & {"sent_id", "text"}):
        raise sentence.error(0, "the sentence has no words. Remove it.")
    return sentence


def _lines(file: Any, place: str) -> Iterator[tuple[int, str]]:
    for number, raw in enumerate(file, 1):
        try:
            yield number, raw.decode("utf-8-sig").rstrip(" \r\n")
        except UnicodeError:
            raise DataError(f"{place}, line {number}: this is not UTF-8 text. Save the file as UTF-8.") from None
    yield 0, ""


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
        system, block, first = file_system(path)[0], list[str](), 0
        place = redact(system.unstrip_protocol(name)) if is_url(path) else name
        try:
            with system.open(name, compression="infer") as file:
                for number, line in _lines(file, place):
                    if line.strip():
                        first = first if block else number
                        block.append(line)
                    elif block:
                        yield _parse(place, first, block)
                        block = []
        except (OSError, EOFError, zlib.error) as error:
            raise DataError(f"{place}: cannot be read ({redact(str(error))}). Check the file.") from None


def sentences_text(sentences: list[Sentence]) -> str:
    return "".join("\n".join(sentence.lines) + "\n\n" for sentence in sentences)
