"""Cross-entropy over many answers, in tiles that stay in the cache and with the gradient made on the way."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sage.core.threads import parallel_ranges
from sage.nn.compute import matmul, on_host, product_type

_ROWS, _STEP = 512, 128


def _padded(values: Tensor, fill: float = 0.0) -> Tensor:
    """So that few shapes need compiling."""
    values, missing = values.to(product_type()), -len(values) % _STEP
    return functional.pad(values, (0, 0) * (values.dim() - 1) + (0, missing), value=fill) if missing else values


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, queries: Tensor, table: Tensor, answers: Tensor, bias: Tensor, weights: Tensor) -> Tensor:
        left, right, shift = _padded(queries), _padded(table), _padded(bias, -1e4)
        scales = functional.pad(weights, (0, len(left) - len(weights)))[:, None]

        def run(start: int, stop: int) -> tuple[Tensor, Tensor, Tensor]:
            wanted, asked, scale = answers[start:stop].long(), left[start:stop], scales[start:stop]
            cells = (torch.arange(len(wanted), device=wanted.device), wanted)
            scores = matmul(asked, right.T)
            own = scores[cells]
            scores.add_(shift)[cells] = own
            chances = torch.softmax(scores, 1, out=scores)
            loss = -chances[cells].float().clamp_min(1e-37).log() @ weights[start:stop]
            chances[cells] -= 1
            return loss, matmul(chances, right) * scale, matmul((asked * scale).to(asked.dtype).T, chances)

        parts = parallel_ranges(run, len(left), _ROWS if on_host(queries) else max(1, len(left))) or [run(0, 0)]
        losses, for_queries, for_table = zip(*parts, strict=True)
        total = for_table[0].float()
        for part in for_table[1:]:
            total.add_(part)
        context.gradients = torch.cat(for_queries)[: len(queries)], total.T[: len(table)]
        return torch.stack(losses).sum()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        for_queries, for_table = context.gradients
        return for_queries * gradient, for_table.contiguous() * gradient, None, None, None


def cross_entropy(queries: Tensor, table: Tensor, answers: Tensor, bias: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of -log softmax(queries . table + bias)[answers]. An answer itself gets no bias."""
    loss: Tensor = _CrossEntropy.apply(queries, table, answers, bias, weights)
    return loss
