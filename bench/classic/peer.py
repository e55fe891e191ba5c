"""One run of gensim or PecanPy, in the peers' environment: peer.py NAME EDGES.tsv VECTORS.npy SETTINGS-AS-JSON."""

import json
import os
import sys
import tempfile
import time
from typing import Any

import numpy as np

CORES = len(os.sched_getaffinity(0))


def _numpy_walks(path: str, settings: dict[str, Any]) -> np.ndarray:
    """gensim has no walks of its own. These draw node2vec's steps by rejection, against a dense matrix."""
    from scipy import sparse

    edges, random = np.loadtxt(path, np.int32), np.random.default_rng(settings["seed"])
    both = np.concatenate([edges, edges[:, ::-1]])
    matrix = sparse.csr_matrix((np.ones(len(both)), tuple(both.T)))
    degrees = np.diff(matrix.indptr)
    steps = [np.concatenate([random.permutation(len(degrees)) for _ in range(settings["walks"])])]
    back, away = 1 / settings.get("p", 1), 1 / settings.get("q", 1)
    linked = None if back == away == 1 else matrix.astype(bool).toarray()

    def draw(at: np.ndarray) -> np.ndarray:
        return matrix.indices[matrix.indptr[at] + (random.random(len(at)) * degrees[at]).astype(np.int32)]

    for step in range(settings["length"] - 1):
        reached, unsure = draw(steps[-1]), np.arange(len(steps[-1]) if step and linked is not None else 0)
        while len(unsure):
            last, far = steps[-2][unsure], reached[unsure]
            odds = np.where(far == last, back, np.where(linked[last, far], 1, away))
            unsure = unsure[random.random(len(unsure)) * max(back, 1, away) >= odds]
            reached[unsure] = draw(steps[-1][unsure])
        steps.append(reached)
    return np.column_stack(steps)


def _pecanpy_walks(path: str, settings: dict[str, Any]) -> list[list[str]]:
    from pecanpy import pecanpy

    p, q = settings.get("p", 1), settings.get("q", 1)
    mode = pecanpy.FirstOrderUnweighted if p == q == 1 else pecanpy.SparseOTF
    graph = mode(p=p, q=q, workers=CORES, random_state=settings["seed"])
    graph.read_edg(path, weighted=False, directed=False)
    return graph.simulate_walks(settings["walks"], settings["length"] - 1)


def main(name: str, edges: str, to: str, given: str) -> None:
    from gensim.models import Word2Vec

    settings, start = json.loads(given), time.perf_counter()
    walks = _numpy_walks(edges, settings).tolist() if name == "gensim" else _pecanpy_walks(edges, settings)
    options = {"vector_size": 128, "sg": 1, "min_count": 0, "epochs": 1, "workers": CORES, "seed": settings["seed"]}
    options |= {key: settings[key] for key in ("window", "negative", "alpha")}
    with tempfile.NamedTemporaryFile("w") as file:
        if name == "gensim":  # from a file it trains without the GIL, which is its fastest way
            file.writelines(" ".join(map(str, walk)) + "\n" for walk in walks)
            file.flush()
        walked = time.perf_counter()
        model = Word2Vec(corpus_file=file.name, **options) if name == "gensim" else Word2Vec(walks, **options)
    done = time.perf_counter()
    order = np.argsort([int(key) for key in model.wv.index_to_key])
    np.save(to, np.stack([model.wv.vectors[order], model.syn1neg[order]]))
    print(json.dumps({"seconds": done - start, "skip_gram_seconds": done - walked}))


if __name__ == "__main__":
    main(*sys.argv[1:])
