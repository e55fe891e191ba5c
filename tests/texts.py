"""Small text worlds, in which only the graph has the answers."""

import random
import re

import pyarrow as pa

from pipelines.synthetic_text import line, relations, reordering, write

PLAIN = {"name": "embeddings", "hidden": 16, "dim": 32, "dropout": 0.0, "edge_dropout": 0.0}
ROLES = {"nsubj": "ARG0", "obj": "ARG1"}


def _tree(draw):
    """Each word's cells."""
    return [row.split("\t") for row in relations(draw, 7)[1:]]


def with_roles(draw):
    """Two predicates, whose subjects and objects are their arguments."""
    rows = _tree(draw)
    verbs = sorted(draw.sample([row[0] for row in rows], 2), key=int)
    for row in rows:
        roles = ["V" if row[0] == verb else ROLES.get(row[7], "_") if row[6] == verb else "_" for verb in verbs]
        row += ["do.01" if row[0] in verbs else "_", *roles]
    return ["\t".join(row) for row in rows]


def with_tags(draw):
    """Subjects are people, and objects are places."""
    rows = _tree(draw)
    for row in rows:
        row[9] = "NE=" + {"nsubj": "B-PER", "obj": "B-LOC"}.get(row[7], "O")
    return ["\t".join(row) for row in rows]


def in_order(draw):
    """Four or five letters, of which none comes twice, with no misleading arc."""
    while len(set((rows := reordering(draw, 5))[0].split()[3:])) != len(rows) - 1 or len(rows) < 5:
        pass
    return [re.sub(r"\d\|\d+:fake\d", "", row) for row in rows]


WORLDS = {
    "label-roles": (with_roles, {"features": ["shape"]}, {}, 130),
    "tag": (with_tags, {"sequence_layers": 1}, {"name": "cnn"}, 60),
    "extract-relations": (lambda draw: relations(draw, 7), {"features": ["shape"]}, {"name": "bilstm"}, 130),
    "translate": (in_order, {"graphs": ["enhanced"], "beam": 2}, {"hidden": 32, "dim": 48}, 160),
}


def sentence_job(task, folder, count=600, **changes):
    make, text, model, steps = WORLDS[task]
    write(folder / "train.conllu", make, count)
    write(folder / "test.conllu", make, 60)
    return {
        "task": task,
        "output": str(folder / "out"),
        "text": {"path": str(folder / "train.conllu"), "features": ["form"], **text},
        "split": {"valid": 0, "test": str(folder / "test.conllu")},
        "model": PLAIN | model,
        "train": {
            "steps": steps,
            "learning_rate": 0.01,
            "table_learning_rate": 0.02,
            "precision": "fp32",
            "threads": 1,
        },
        **changes,
    }


def conllu(*words):
    """From (word, head, label)."""
    return "".join(line(number, *word) + "\n" for number, word in enumerate(words, 1))


def facts(count=400):
    """Word 3n has a synonym, 3n + 1, and an antonym, 3n + 2."""
    rows = [(f"w{3 * n}", kind, f"w{3 * n + at}") for n in range(count) for at, kind in ((1, "same"), (2, "opposite"))]
    return pa.table(dict(zip(("head", "relation", "tail"), zip(*rows, strict=True), strict=True)))


def pairs(groups):
    draw, rows = random.Random(groups.start), []
    for n in groups:
        others = {"entailment": 3 * n + 1, "contradiction": 3 * n + 2, "neutral": 3 * draw.choice(groups) + 4}
        rows += [
            {"premise": f"It is a w{3 * n}.", "hypothesis": f"It is w{other}.", "label": label}
            for label, other in others.items()
        ]
    return pa.Table.from_pylist(rows)


def knowledge_job(table, output):
    ends = {"source": {"type": "concept", "column": "head"}, "target": {"type": "concept", "column": "tail"}}
    return {
        "task": "complete",
        "output": str(output),
        "edges": {"fact": {"path": table, "relation": "relation", **ends}},
        "split": {"valid": 0, "test": 0},
        "model": {"name": "distmult", "dim": 4},
        "train": {"steps": 2, "threads": 1},
        "index": "none",
    }


def entail_job(folder, knowledge, model="decomposable-attention", steps=60):
    """The test's words are all new."""
    return {
        "task": "entail",
        "output": str(folder / "out"),
        "text": {"path": pairs(range(300)), "knowledge": knowledge and str(knowledge), "features": ["shape"]},
        "split": {"valid": 0, "test": pairs(range(300, 360))},
        "model": {"name": model, "hidden": 16, "dim": 16, "dropout": 0.0},
        "train": {"steps": steps, "learning_rate": 0.02, "precision": "fp32", "threads": 1},
    }


def without_answers(text):
    text = re.sub(r"# translation.*\n|(?<=\d) [a-z_]+(?=;|\n)", "", re.sub("NE=.*", "_", text))
    return re.sub(r"(?m)^((?:[^\t\n]*\t){10}[^\t\n]*)\t.*", r"\1", text)
