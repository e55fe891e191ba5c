"""Write synthetic CoNLL-U whose answers follow from the graph alone: `python pipelines/synthetic_text.py FOLDER`."""

import random
import string
import sys
from collections.abc import Callable
from pathlib import Path

SIZES = {"train": 12_000, "valid": 500, "test": 2_000}


def line(number: int, word: str, head: object = "_", label: str = "_", links: str = "_") -> str:
    return f"{number}\t{word}\t_\t_\t_\t_\t{head}\t{label}\t{links}\t_"


def reordering(draw: random.Random, longest: int = 10) -> list[str]:
    """Letters in a random order, to be put back, after Bastings et al. 2017.

    Each letter has an arc from the one that it should follow, and a misleading one with another kind of label.
    """
    letters = draw.choices(string.ascii_lowercase, k=draw.randint(3, longest))
    places = draw.sample(range(1, len(letters) + 1), len(letters))
    lines = {}
    for place, before, letter in zip(places, [0, *places], letters, strict=False):
        links = f"{before}:real{draw.randrange(5)}|{draw.choice(places)}:fake{draw.randrange(5)}"
        lines[place] = line(place, letter, links=links)
    return [f"# translation = {' '.join(letters)}", *(lines[place] for place in sorted(lines))]


def relations(draw: random.Random, longest: int = 20) -> list[str]:
    """Random words on a random tree. The relation between two of them is the path that joins them, if it is short."""
    order = draw.sample(range(1, (count := draw.randint(6, longest)) + 1), count)
    heads = {word: draw.choice(order[:at]) if at else 0 for at, word in enumerate(order)}
    labels = {word: draw.choice(["nsubj", "obj", "nmod"]) if heads[word] else "root" for word in order}

    def between(first: int, second: int) -> str:
        if heads[second] == first:
            return f"has_{labels[second]}"
        if heads[first] == second:
            return "depends_on"
        if heads[first] == heads[second]:
            return "sibling_of"
        return "grandparent_of" if heads.get(heads[second]) == first else "no_relation"

    pairs: dict[str, list[str]] = {}
    for first, second in ((first, second) for first in order for second in order if first != second):
        pairs.setdefault(between(first, second), []).append(f"{first} {second} {between(first, second)}")
    marked = "; ".join(draw.choice(pairs[name]) for name in draw.sample(sorted(pairs), 2))
    words = [line(word, f"w{draw.randrange(200)}", heads[word], labels[word]) for word in sorted(order)]
    return [f"# relations = {marked}", *words]


def write(path: Path, make: Callable[[random.Random], list[str]], count: int) -> None:
    draw = random.Random(path.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join("\n".join(make(draw)) + "\n\n" for _ in range(count)))


if __name__ == "__main__":
    for make in (reordering, relations):
        for part, count in SIZES.items():
            write(Path(sys.argv[1]) / make.__name__ / f"{part}.conllu", make, count)
