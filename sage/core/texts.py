"""What the networks of text tasks read. Batches hold NumPy arrays; networks get tensors."""

from dataclasses import dataclass

import numpy as np

from sage.core.blocks import Array

NEAR = 16  # words; any further from a marked span count as this far
SUPERNODE_CODES = 4  # relations to and from the two supernodes; those of the knowledge graph follow


@dataclass(frozen=True)
class Words:
    """Node n has the features rows[indices[offsets[n]:offsets[n + 1]]], and the pretrained vector frozen[n]."""

    rows: Array
    offsets: Array
    indices: Array
    frozen: Array | None


@dataclass(frozen=True)
class Padding:
    """`nodes` and `real` are (sentences, longest). `mirrored` reverses each sentence among the flattened places."""

    nodes: Array
    real: Array
    mirrored: Array


@dataclass(frozen=True)
class Arcs:
    """Node v receives from sources[offsets[v]:offsets[v + 1]].

    Direction 0 is a loop; 1 + 2g runs from head to dependent in graph g, and 2 + 2g the other way. Labels are
    numbered likewise, with 0 for a loop and for a label that training did not have.
    """

    offsets: Array
    sources: Array
    directions: Array
    labels: Array


@dataclass(frozen=True)
class Questions:
    """Copy c is of nodes[c], for question[c]. `marks` codes its distances from that question's two spans.

    `members` has the offsets and the copies of each question's first span, and of its second. `tokens` lists the
    copies that are tokens.
    """

    nodes: Array
    question: Array
    marks: Array
    members: list[list[Array]]
    tokens: Array


@dataclass(frozen=True)
class Sentences:
    words: Words
    padding: Padding
    arcs: Arcs | None
    questions: Questions | None


@dataclass(frozen=True)
class Subgraphs:
    """The subgraphs of a batch of pairs as one graph, whose first nodes are the concepts, pair after pair.

    Then come the premises' supernodes, and then the hypotheses'. `sides` is 1 for a concept of the premise, 2 for one
    of the hypothesis, 3 for both and 0 for neither. `pairs` has the offsets of each pair's concepts.
    `mentions` lists each word's concept, if it has one, as (offsets, nodes).
    """

    vectors: Array
    sides: Array
    pairs: Array
    offsets: Array
    sources: Array
    relations: Array
    mentions: list[Array]


@dataclass(frozen=True)
class Pairs:
    words: Words
    premises: Padding
    hypotheses: Padding
    subgraphs: Subgraphs | None


def similar_batches(sizes: np.ndarray, most_words: int) -> list[np.ndarray]:
    """The number of every example once, with others of about its size."""
    order = np.argsort(sizes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(sizes[order].cumsum() // most_words)) + 1) if len(order) else []
