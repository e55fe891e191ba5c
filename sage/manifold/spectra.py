"""A graph as a sparse matrix, and the low end of its Laplacian's spectrum."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, eigsh

from sage.core.adjacency import Adjacency

_DENSE_UP_TO = 1_000
_NOISE = 1e-7


def symmetric_matrix(lists: Adjacency) -> sparse.csr_array:
    """Each pair's summed weights or, with none, 1. Directions are dropped."""
    weights = np.ones(len(lists.indices)) if lists.weights is None else lists.weights.astype(float)
    matrix = sparse.coo_array((weights, (lists.owners.astype(np.int32), lists.indices)), (len(lists),) * 2).tocsr()
    matrix = matrix.maximum(matrix.T)
    return matrix.sign() if lists.weights is None else matrix


def inverse_degrees(matrix: sparse.csr_array, power: float) -> sparse.dia_array:
    degrees = matrix.sum(axis=1)
    return sparse.diags_array(np.where(degrees > 0, degrees, np.inf) ** -power)


def component_vectors(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    """For each connected component, from the largest, a unit column with its nodes' values."""
    _, labels = connected_components(matrix, directed=False)
    labels = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]
    lengths = np.sqrt(np.bincount(labels, values**2))
    return sparse.csr_array((values / lengths[labels], (np.arange(len(labels)), labels)))


def without_noise(vectors: np.ndarray) -> np.ndarray:
    """A node that the eigenvectors do not reach gets zeros, not rounding errors that scaling would blow up."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors * (lengths > _NOISE * lengths.max(initial=0)))


def _null_space(matrix: sparse.csr_array) -> sparse.csr_array:
    degrees = matrix.sum(axis=1)
    return component_vectors(matrix, np.sqrt(np.where(degrees > 0, degrees, 1)))


def lowest_frequencies(matrix: sparse.csr_array, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The normalised Laplacian's least eigenvalues above zero, rising, and their eigenvectors.

    Each component has an eigenvalue of zero, which says nothing about its inside and which Lanczos cannot find
    many copies of. They are known, so they are moved to the far end of the spectrum.
    """
    size, scale, null = matrix.shape[0], inverse_degrees(matrix, 0.5), _null_space(matrix)
    normalised, count = scale @ matrix @ scale, min(count, size - null.shape[1])
    if not count:
        return np.empty(0), np.empty((size, 0))

    def apply(vectors: np.ndarray) -> np.ndarray:
        return np.asarray(normalised @ vectors - 3 * (null @ (null.T @ vectors)))

    if size <= max(_DENSE_UP_TO, 3 * count):
        values, vectors = linalg.eigh(apply(np.eye(size)), subset_by_index=(size - count, size - 1))
    else:
        start = np.random.default_rng(seed).standard_normal(size)
        values, vectors = eigsh(LinearOperator(matrix.shape, apply, dtype=float), count, which="LA", v0=start, tol=1e-9)
    return 1 - values[::-1], without_noise(vectors[:, ::-1])


def laplacian_basis(matrix: sparse.csr_array, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """At most so many eigenvalues and eigenvectors. Up to a quarter are the largest components' own, at zero."""
    null = _null_space(matrix)[:, : 1 + count // 4].toarray()
    values, vectors = lowest_frequencies(matrix, count - null.shape[1], seed)
    return np.append(np.zeros(null.shape[1]), values), np.column_stack([null, vectors])
