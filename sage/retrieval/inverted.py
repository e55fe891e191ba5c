"""Filling FAISS's inverted lists, for vectors whose last coordinate may be a bias that every query adds.

Clustered as they are, such vectors fall into lists by popularity, and a query must probe half of them. So lists go by
direction alone, and the vectors with the highest biases, which can rank high from any direction, have one list
that every query probes first.
"""

from typing import Any

import numpy as np

from sage.core.ragged import Ragged
from sage.core.threads import ranges
from sage.retrieval.exact import exact_search

_FIRST = 1e6  # the bias of that list's centroid


def fill_lists(index: Any, vectors: np.ndarray, sample: np.ndarray, biased: bool) -> None:
    """`index` is an empty IVF index with flat or scalar codes, and `sample` what it is trained on."""
    import faiss
    from faiss.contrib.ivf_tools import add_preassigned

    directions, biased = sample.copy(), biased and index.nlist > 1
    directions[:, -1] *= not biased
    means = faiss.Kmeans(index.d, index.nlist - biased, niter=10, spherical=True, min_points_per_centroid=1)
    means.train(directions)
    first = _FIRST * np.eye(int(biased), index.d, index.d - 1, np.float32)
    index.quantizer.add(np.vstack([means.centroids, first]))
    index.by_residual = False
    index.train(sample)
    popular = np.quantile(vectors[:, -1], 1 - min(2 / index.nlist, 0.05)) if biased else np.inf
    for start, stop in ranges(len(vectors), 1 << 17):
        part = np.ascontiguousarray(vectors[start:stop])
        lists = exact_search(means.centroids, part, 1, Ragged.empty(len(part)))[0][:, 0]  # 3x FAISS's own
        add_preassigned(index, part, np.where(part[:, -1] > popular, index.nlist - 1, lists))
