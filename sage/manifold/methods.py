"""Each method takes a symmetric matrix in which every node has an edge, and gives at most `dim` columns."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import dijkstra

from sage.manifold.spectra import component_vectors, inverse_degrees, lowest_frequencies, without_noise

_FLAT = 1e-9


def pca(matrix: sparse.csr_array, dim: int, seed: int) -> np.ndarray:
    """The principal components of the adjacency matrix's rows."""
    from sklearn.decomposition import PCA

    solver = PCA(min(dim, matrix.shape[0] - 1), svd_solver="arpack", random_state=seed % 2**32)
    return np.asarray(solver.fit_transform(matrix))


def _scaled(lengths: sparse.csr_array, dim: int, seed: int, landmarks: int) -> np.ndarray:
    """Classical scaling of shortest paths, from those to landmarks (de Silva and Tenenbaum 2004).

    It is exact where every node is a landmark. Nodes with no path between them count as the farthest apart.
    """
    size = lengths.shape[0]
    chosen = np.sort(np.random.default_rng(seed).permutation(size)[: max(landmarks, dim + 1)])
    squares = dijkstra(lengths, indices=chosen)
    apart = np.isinf(squares)
    squares[apart] = squares.max(where=~apart, initial=0) + lengths.data.mean()
    squares **= 2
    squares -= squares[:, chosen].mean(axis=1, keepdims=True)
    among = squares[:, chosen]
    values, vectors = linalg.eigh(-0.5 * (among - among.mean(axis=0)))
    kept = np.flatnonzero(values > _FLAT * values[-1])[::-1][:dim]
    return np.asarray(squares.T @ (-0.5 * vectors[:, kept] / np.sqrt(values[kept])))


def mds(matrix: sparse.csr_array, dim: int, seed: int, landmarks: int) -> np.ndarray:
    """Distances between vectors follow shortest paths, where an edge's length is 1 / its weight."""
    return _scaled(matrix.power(-1), dim, seed, landmarks)


def isomap(matrix: sparse.csr_array, dim: int, seed: int, landmarks: int, neighbours: int) -> np.ndarray:
    """Tenenbaum et al. 2000. A node is the point given by its row, itself included, scaled to length 1."""
    from sklearn.neighbors import kneighbors_graph
    from sklearn.preprocessing import normalize

    points = normalize(matrix + sparse.diags_array(matrix.max(axis=1).toarray().ravel()))
    near = sparse.csr_array(kneighbors_graph(points, min(neighbours, matrix.shape[0] - 1), mode="distance"))
    # Rows that share nothing are all the root of 2 apart, and so are not near.
    near.data = np.where(near.data < 2**0.5 - 1e-6, near.data + 1e-6, 0)
    return _scaled(near.maximum(near.T), dim, seed, landmarks)


def lle(matrix: sparse.csr_array, dim: int, seed: int) -> np.ndarray:
    """Roweis and Saul 2000, on a graph: each vector is as near as can be to the weighted mean of its neighbours'."""
    size = matrix.shape[0]
    residual = sparse.eye_array(size) - inverse_degrees(matrix, 1) @ matrix
    trivial = component_vectors(matrix, np.ones(size)).shape[1]  # a constant on any one component costs nothing
    wanted = (trivial, min(trivial + dim, size) - 1) if trivial < size else None
    _, vectors = linalg.eigh((residual.T @ residual).toarray(), subset_by_index=wanted, overwrite_a=True)
    return without_noise(vectors[:, :dim]) * size**0.5


def laplacian(matrix: sparse.csr_array, dim: int, seed: int) -> np.ndarray:
    """Laplacian eigenmaps (Belkin and Niyogi 2003): the least solutions of L y = value D y, above zero."""
    return np.asarray(inverse_degrees(matrix, 0.5) @ lowest_frequencies(matrix, dim, seed)[1])


METHODS: dict[str, Callable[..., np.ndarray]] = {
    method.__name__: method for method in (pca, mds, isomap, lle, laplacian)
}
