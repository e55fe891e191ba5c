"""Synthetic graphs with planted structure, so that tests know the right answers."""

import subprocess
import sys

import numpy as np
import pyarrow as pa

GENRES = ["jazz", "folk", "punk", "soul", "opera", "disco"]


def genre_of(ids):
    """The planted group of a shop's user or item, or of a paper."""
    return np.asarray(ids) % len(GENRES)


def shop_tables(random, users=300, items=240, each=14):
    """Users take nine in ten items from their own genre."""
    user = np.repeat(np.arange(users), each)
    genre = np.where(random.random(len(user)) < 0.9, genre_of(user), random.integers(len(GENRES), size=len(user)))
    item = random.integers(items // len(GENRES), size=len(user)) * len(GENRES) + genre
    edges = {
        "user": user,
        "item": item,
        "stars": random.integers(1, 6, len(user)).astype(float),
        "when": 1_700_000_000 + random.permutation(len(user)) * 60,
    }
    genres = [GENRES[number] for number in genre_of(range(items))]
    catalogue = {
        "item": np.arange(items),
        "title": [f"{name} record {number}" for number, name in enumerate(genres)],
        "genre": genres,
        "year": 1980 + np.arange(items) % 41,
    }
    return {"edges": pa.table(edges), "items": pa.table(catalogue)}


def shop_job(tables, output, **changes):
    """`tables` holds tables or paths; `changes` replace top-level keys."""
    ends = {"source": {"type": "user", "column": "user"}, "target": {"type": "item", "column": "item"}}
    features = {"title": "text", "genre": "category", "year": "number"}
    return {
        "output": str(output),
        "nodes": {"item": {"path": tables["items"], "id": "item", "features": features, "keep": list(features)}},
        "edges": {"bought": {"path": tables["edges"], **ends, "time": "when", "weight": "stars"}},
        "model": {"dim": 32},
        "train": {"epochs": 30, "negatives": 128},
        **changes,
    }


def paper_tables(random, papers=600, each=4):
    """Papers mostly cite their own field, and their vectors only hint at it."""
    source = np.repeat(np.arange(papers), each)
    field = np.where(random.random(len(source)) < 0.9, genre_of(source), random.integers(len(GENRES), size=len(source)))
    target = random.integers(papers // len(GENRES), size=len(source)) * len(GENRES) + field
    vectors = (random.normal(size=(papers, 12)) + 1.5 * np.eye(12)[genre_of(range(papers))]).astype(np.float32)
    nodes = {
        "id": np.arange(papers),
        "vector": list(vectors),
        "field": [GENRES[number] for number in genre_of(range(papers))],
        "split": random.choice(["train", "valid", "test"], papers, p=[0.5, 0.2, 0.3]),
    }
    return {"edges": pa.table({"from": source, "to": target}), "nodes": pa.table(nodes)}


def paper_job(tables, output, **changes):
    nodes = {"path": tables["nodes"], "features": {"vector": "vector"}, "label": "field", "split": "split"}
    ends = {"source": {"type": "paper", "column": "from"}, "target": {"type": "paper", "column": "to"}}
    return {
        "task": "classify-nodes",
        "output": str(output),
        "nodes": {"paper": nodes},
        "edges": {"cites": {"path": tables["edges"], **ends}},
        "model": {"name": "graphsage", "hidden": 32},
        "train": {"epochs": 40, "learning_rate": 0.01},
        **changes,
    }


def ring_tables(random, graphs=60):
    """Each graph is a ring with two `N` atoms. Its shape says whether they are bonded, which only the edges tell."""
    sizes, shapes = random.integers(6, 10, graphs), random.permutation(graphs) % 2
    graph = np.repeat(np.arange(graphs), sizes)
    atom = np.arange(len(graph))
    place = atom - (np.cumsum(sizes) - sizes)[graph]
    element = np.where((place == 0) | (place == np.where(shapes, 1, 3)[graph]), "N", "C")
    return {
        "nodes": pa.table({"id": atom, "graph": graph, "element": element}),
        "edges": pa.table({"a": atom, "b": atom - place + (place + 1) % sizes[graph]}),
        "graphs": pa.table({"graph": np.arange(graphs), "shape": np.where(shapes, "bonded", "apart")}),
    }


def ring_job(tables, output, **changes):
    def relation(table, source, target):
        ends = [{"type": "ring" if column == "graph" else "atom", "column": column} for column in (source, target)]
        return {"path": tables[table], "source": ends[0], "target": ends[1]}

    return {
        "task": "classify-graphs",
        "output": str(output),
        "nodes": {
            "atom": {"path": tables["nodes"], "features": {"element": "category"}},
            "ring": {"path": tables["graphs"], "id": "graph", "label": "shape"},
        },
        "edges": {"bond": relation("edges", "a", "b"), "in": relation("nodes", "id", "graph")},
        "split": {"folds": 2},
        "model": {"hidden": 16, "fanouts": [3, 3]},
        "train": {"steps": 50, "learning_rate": 0.01, "threads": 1},
        **changes,
    }


def command(*arguments, **options):
    """Run `sage` as a user would."""
    line = [sys.executable, "-m", "sage", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=600, **options)
