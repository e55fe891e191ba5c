"""Where each task's questions and answers stand in a sentence's lines: how they are read, and written back."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence

from sage.tables.text.columns import is_tag
from sage.tables.text.examples import WORD
from sage.tables.text.graphs import NO_ROLE, predicates, role_columns
from sage.tables.text.sentences import COLUMNS, Sentence, Word

Question = tuple[int, int, int, int]  # two spans of tokens, each a start and a stop
_MARKED = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?\s+(\d{1,9})(?:-(\d{1,9}))?(?:\s+(.+))?")
_ANOTHER_PAIR = re.compile(r"(?:^|[\s,|])\d[\d-]*\s+\d")
_SPACE = "▁"


class Labels(ABC):
    """`key` is the comment or the attribute that holds them."""

    default_key = ""

    def __init__(self, key: str | None) -> None:
        self.key = key or self.default_key

    def questions(self, sentence: Sentence) -> list[Question] | None:
        """None where the task asks about the whole sentence."""
        return None

    @abstractmethod
    def read(self, sentence: Sentence) -> list[str]: ...

    @abstractmethod
    def write(self, sentence: Sentence, labels: Sequence[str]) -> None: ...


class Roles(Labels):
    """A label for each token, predicate after predicate."""

    def questions(self, sentence: Sentence) -> list[Question]:
        return [(at, at + 1, at, at + 1) for at in predicates(sentence)]

    def read(self, sentence: Sentence) -> list[str]:
        return [role for column in role_columns(sentence) for role in column]

    def write(self, sentence: Sentence, labels: Sequence[str]) -> None:
        found, length = predicates(sentence), len(sentence.tokens)
        for number, word in enumerate(sentence.tokens):
            roles = zip(found, labels[number::length], strict=True)
            cells = ["V" if at == number and role == NO_ROLE else role for at, role in roles]
            sentence.set_cells(word, [*word.cells[: COLUMNS + 1], *cells])


class Tags(Labels):
    """An IOB2 tag for each token. An entity that starts with I-, as in IOB1, is read as starting with B-."""

    default_key = "NE"

    def _given(self, sentence: Sentence, word: Word) -> str:
        if not sentence.columnar:
            return word.attribute(self.key) or "O"
        return "".join(word.cells[word.fields["tag at"] :][:1])

    def read(self, sentence: Sentence) -> list[str]:
        tags = ["O"]
        for word in sentence.tokens:
            tag = self._given(sentence, word)
            if not is_tag(tag):
                raise sentence.error(word.row, f"{tag!r} is not an IOB2 tag. Use O, B-TYPE or I-TYPE.")
            tags.append(f"B{tag[1:]}" if tag[0] == "I" and tags[-1][1:] != tag[1:] else tag)
        return tags[1:]

    def write(self, sentence: Sentence, labels: Sequence[str]) -> None:
        for word, tag in zip(sentence.tokens, labels, strict=True):
            if sentence.columnar:
                at, separator = word.fields["tag at"], "\t" if "\t" in sentence.lines[word.row] else " "
                cells = [*word.cells[:at], tag, *word.cells[at + 1 :]]
                sentence.lines[word.row] = (separator if len(word.cells) > 1 else "\t").join(cells)
            else:
                sentence.set_attribute(word, self.key, tag)


class Relations(Labels):
    """`# relations = 1-2 5 born_in; 1-2 8 no_relation`: two spans of word ids, and a label."""

    default_key = "relations"

    def _marked(self, sentence: Sentence) -> list[tuple[Question, str | None]]:
        row, text = sentence.comment(self.key)
        found = []
        for part in filter(None, map(str.strip, text.split(";"))):
            match = _MARKED.fullmatch(part)
            ends = [int(match[at] or match[at - 1]) for at in range(1, 5)] if match else [0] * 4
            if not match or not all(1 <= ends[at] <= ends[at + 1] <= len(sentence.tokens) for at in (0, 2)):
                raise sentence.error(
                    row,
                    f"{part!r} does not mark two spans of the words 1 to {len(sentence.tokens)}. "
                    "Write it like `1-2 5 born_in`.",
                )
            if _ANOTHER_PAIR.search(match[5] or ""):
                raise sentence.error(row, f"{part!r} marks more than two spans. Put `;` between pairs.")
            found.append(((ends[0] - 1, ends[1], ends[2] - 1, ends[3]), match[5]))
        return found

    def questions(self, sentence: Sentence) -> list[Question]:
        return [question for question, _ in self._marked(sentence)]

    def read(self, sentence: Sentence) -> list[str]:
        labels = [label or "" for _, label in self._marked(sentence)]
        if "" in labels:
            raise sentence.error(sentence.comment(self.key)[0], "two spans have no label. Add one after them.")
        return labels

    def write(self, sentence: Sentence, labels: Sequence[str]) -> None:
        def span(start: int, stop: int) -> str:
            return f"{start + 1}-{stop}" if stop > start + 1 else str(stop)

        marked = zip(self.questions(sentence), labels, strict=True)
        sentence.set_comment(self.key, "; ".join(f"{span(a, b)} {span(c, d)} {it}" for (a, b, c, d), it in marked))


class Translations(Labels):
    """Words and punctuation marks, each with a sign if a space comes before it."""

    default_key = "translation"

    def read(self, sentence: Sentence) -> list[str]:
        if not (text := sentence.comment(self.key)[1]):
            raise sentence.error(0, f"the sentence has no translation. Add the comment `# {self.key} = ...`.")
        return target_tokens(text)

    def write(self, sentence: Sentence, labels: Sequence[str]) -> None:
        sentence.set_comment(self.key, target_text(labels))


def target_tokens(text: str) -> list[str]:
    return [_SPACE * bool(space) + token for space, token in re.findall(rf"(\s*)({WORD.pattern})", f" {text}")]


def target_text(tokens: Sequence[str]) -> str:
    return "".join(tokens).replace(_SPACE, " ").strip()


LABELS: dict[str, type[Labels]] = {
    "label-roles": Roles,
    "tag": Tags,
    "extract-relations": Relations,
    "translate": Translations,
}
