"""Losses that rank each query's targets above negatives. Vectors have length 1."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sage.core.blocks import Array
from sage.core.sections import Train
from sage.core.threads import parallel_ranges
from sage.nn.compute import matmul, on_host, product_type
from sage.nn.ops import owners, scores, take

_ROWS = 256


@dataclass(frozen=True)
class Contrast:
    """What to compare the queries with, as rows of a table of candidates that starts with the negatives.

    `weights` has one entry a target and sums to 1 over the workers. `log_counts` is the log of how
    many candidates each negative stands for. `masked` lists the (query, negative) pairs, by query,
    that are known to be edges.
    """

    offsets: Array
    targets: Array
    weights: Array
    target_bias: Array
    negative_bias: Array
    log_counts: Array
    masked: list[Array]
    hard: list[Array] | None = None
    weaker: list[Array] | None = None


def _padded(values: Tensor, fill: float = 0.0) -> Tensor:
    """Rows up to a multiple of 256, so that few shapes need compiling."""
    padding = (0, 0) * (values.dim() - 1) + (0, -len(values) % _ROWS)
    return functional.pad(values, padding, value=fill).to(product_type())


class _LogPartition(torch.autograd.Function):
    """log sum exp(queries . negatives + bias) for each query, where no exponent is above 0."""

    @staticmethod
    def forward(context: Any, queries: Tensor, negatives: Tensor, bias: Tensor, masked: list[Tensor]) -> Tensor:
        left, right, shift = _padded(queries), _padded(negatives), _padded(bias, -1e4)
        size = _ROWS if on_host(queries) else max(1, len(left))
        cuts = (
            torch.searchsorted(masked[0], torch.arange(0, len(left) + 1, size)).tolist() if size < len(left) else None
        )

        def run(start: int, stop: int) -> tuple[Tensor, Tensor]:
            mine = slice(*cuts[start // size : start // size + 2]) if cuts else slice(None)
            exponentials = matmul(left[start:stop], right.T).add_(shift).exp_()
            exponentials[masked[0][mine] - start, masked[1][mine]] = 0
            return exponentials, exponentials.sum(1).float() + 1e-30

        pieces = parallel_ranges(run, len(left), size) or [run(0, 0)]
        context.saved = (left, right, pieces, size, len(negatives))
        return torch.cat([totals for _, totals in pieces])[: len(queries)].log()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        left, right, pieces, size, count = context.saved
        padded = functional.pad(gradient, (0, len(left) - len(gradient)))

        def run(start: int, stop: int) -> tuple[Tensor, Tensor]:
            exponentials, totals = pieces[start // size]
            scale = (padded[start:stop] / totals)[:, None]
            scaled = (left[start:stop] * scale).to(left.dtype)
            return matmul(exponentials, right) * scale, matmul(scaled.T, exponentials).float()

        parts = parallel_ranges(run, len(left), size) or [run(0, 0)]
        for_negatives = sum(part[1] for part in parts[1:]) + parts[0][1]
        return torch.cat([part[0] for part in parts])[: len(gradient)], for_negatives.T[:count], None, None


def _per_target(values: Tensor, contrast: Contrast) -> Tensor:
    if len(contrast.targets) == len(values):
        return values
    return take(values, owners(contrast.offsets, len(contrast.targets)).to(contrast.targets.dtype))


def softmax_loss(queries: Tensor, candidates: Tensor, contrast: Contrast, options: Train) -> Tensor:
    """Sampled softmax with the log-probability correction."""
    assert options.temperature
    queries, bias = queries / options.temperature, contrast.negative_bias + contrast.log_counts
    positive, negatives = scores(queries, candidates, contrast.offsets, contrast.targets, len(bias))
    ceiling = bias.max() + max(0.0, 1 / options.temperature - 30)  # keeps exp() within float32
    partition = _LogPartition.apply(queries, negatives, bias - ceiling, contrast.masked) + ceiling
    rivals = _per_target(partition[:, None], contrast)[:, 0]
    return functional.softplus(rivals - positive - contrast.target_bias) @ contrast.weights


def _cosines(queries: Tensor, candidates: Tensor, contrast: Contrast) -> tuple[Tensor, Tensor]:
    positive, negatives = scores(queries, candidates, contrast.offsets, contrast.targets, len(contrast.log_counts))
    negative = (queries @ negatives.T).index_put(tuple(contrast.masked), queries.new_tensor(-1e4))
    return positive, _per_target(negative, contrast)


def margin_loss(queries: Tensor, candidates: Tensor, contrast: Contrast, options: Train) -> Tensor:
    """PinSage's hinge, max(0, negative - positive + margin), averaged over the negatives that break it."""
    positive, negative = _cosines(queries, candidates, contrast)
    hinges = functional.relu(negative - positive[:, None] + options.margin)
    return (hinges.sum(1) / (hinges > 0).sum(1).clamp_min(1)) @ contrast.weights


def logistic_loss(queries: Tensor, candidates: Tensor, contrast: Contrast, options: Train) -> Tensor:
    """GraphSAGE's unsupervised loss, with the weight of 5 negatives to a target."""
    assert options.temperature
    positive, negative = (cosine / options.temperature for cosine in _cosines(queries, candidates, contrast))
    return (functional.softplus(-positive) + 5 * functional.softplus(negative).mean(1)) @ contrast.weights


def _hinge(queries: Tensor, candidates: Tensor, contrast: Contrast, rivals: list[Tensor], margin: float) -> Tensor:
    """Rank each target above its own list of rivals."""
    offsets, rows = rivals
    positive, _ = scores(queries, candidates, contrast.offsets, contrast.targets)
    rival, _ = scores(_per_target(queries, contrast), candidates, offsets, rows)
    target = owners(offsets, len(rows))
    return functional.relu(rival - positive[target] + margin) @ (contrast.weights / offsets.diff())[target]


LOSSES = {"softmax": softmax_loss, "margin": margin_loss, "logistic": logistic_loss}


def ranking_loss(queries: Tensor, candidates: Tensor, contrast: Contrast, options: Train) -> Tensor:
    """The job's loss, plus a hinge over hard negatives and Uber Eats's over lighter edges, if there are any."""
    loss = LOSSES[str(options.loss)](queries, candidates, contrast, options)
    for rivals, margin in ((contrast.hard, options.margin), (contrast.weaker, options.weak_margin)):
        if rivals:
            loss = loss + _hinge(queries, candidates, contrast, rivals, margin)
    return loss


def skip_gram_loss(
    vectors: Tensor, contexts: Tensor, offsets: Tensor, rows: Tensor, weights: Tensor, negatives: int
) -> Tensor:
    """The logistic loss of each vector against its list of contexts; a negative weight marks a negative.

    Scores are offset by the prior odds of so many `negatives`, so that the vectors need not learn them.
    """
    products, _ = scores(vectors.contiguous(), contexts.contiguous(), offsets, rows)
    return functional.softplus((products - math.log(negatives)) * -weights.sign()) @ weights.abs()
