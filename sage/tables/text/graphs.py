"""The labelled graphs over a sentence. Its nodes are numbered from 0: the tokens, and then the others."""

from collections.abc import Iterator

from sage.tables.text.sentences import COLUMNS, Sentence, Word

Arc = tuple[int, int, str]  # head, dependent, label
NO_ROLE = "_"


def dependencies(sentence: Sentence) -> Iterator[Arc]:
    """HEAD and DEPREL, which must be a tree, or a forest."""
    heads = [word.fields["head"] for word in sentence.tokens]
    for word, head in zip(sentence.tokens, heads, strict=True):
        if head is None or not 0 <= head <= len(heads):
            raise sentence.error(
                word.row,
                f"the head is {word.cells[6]!r}, but the sentence has the words 1 to {len(heads)}, and 0 is the root. "
                "Fix the tree, or take `dependencies` out of text.graphs.",
            )
    rooted = {0}
    for number, word in enumerate(sentence.tokens, 1):
        path, node = set[int](), number
        while node not in rooted:
            if node in path:
                problem = f"the heads lead from word {node} back to itself, so they are not a tree. Fix the cycle."
                raise sentence.error(sentence.tokens[node - 1].row, problem)
            path.add(node)
            node = heads[node - 1]
        rooted |= path
        if heads[number - 1]:
            yield heads[number - 1] - 1, number - 1, word.fields["deprel"]


def _listed(sentence: Sentence, name: str) -> Iterator[Arc]:
    """`head:label` pairs, from DEPS or from an attribute in MISC."""
    nodes = [*sentence.tokens, *sentence.others]
    numbers = {word.cells[0]: number for number, word in enumerate(nodes)}
    for number, word in enumerate(nodes):
        text, separator = (word.fields["deps"], "|") if name == "enhanced" else (word.attribute(name), ",")
        for link in text.split(separator) if text and text != "_" else ():
            head, _, label = link.partition(":")
            if not label or (head != "0" and head not in numbers):
                problem = f"the {name} link {link!r} is not HEAD:LABEL with a head in this sentence. Fix the link."
                raise sentence.error(word.row, problem)
            if head != "0":
                yield numbers[head], number, label


def _after_misc(word: Word) -> list[str]:
    return [cell or NO_ROLE for cell in word.cells[COLUMNS:]]


def predicates(sentence: Sentence) -> list[int]:
    """The tokens that have anything in the eleventh column."""
    return [number for number, word in enumerate(sentence.tokens) if _after_misc(word)[:1] not in ([], [NO_ROLE])]


def role_columns(sentence: Sentence) -> list[list[str]]:
    """For each predicate, each token's role. The predicate's own mark, V, is no role."""
    count, rows = len(predicates(sentence)), [_after_misc(word)[1:] for word in sentence.tokens]
    for word, row in zip(sentence.tokens, rows, strict=True):
        if len(row) < count or set(row[count:]) - {NO_ROLE}:
            problem = f"found {len(row)} role columns for {count} predicates. Give each predicate one column."
            raise sentence.error(word.row, problem)
    return [[NO_ROLE if row[column] == "V" else row[column] for row in rows] for column in range(count)]


def _roles(sentence: Sentence) -> Iterator[Arc]:
    for predicate, roles in zip(predicates(sentence), role_columns(sentence), strict=True):
        yield from ((predicate, token, role) for token, role in enumerate(roles) if role != NO_ROLE)


def arcs(sentence: Sentence, graph: str) -> Iterator[Arc]:
    if graph == "dependencies":
        return dependencies(sentence)
    return _roles(sentence) if graph == "roles" else _listed(sentence, graph)
