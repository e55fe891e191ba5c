"""The re-ranker's model: linear in its features, with a small hidden layer if that clearly helps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sage.core.threads import parallel_ranges

PRIOR_STRENGTH = 10.0
HIDDEN, BATCH, EPOCHS, MAX_STEPS = 32, 64, 10, 1000
LEARNING_RATE, WEIGHT_DECAY = 0.01, 1e-4
_QUERIES_A_PIECE = 128


@dataclass(frozen=True)
class Ranker:
    """score = x . linear + relu(x hidden + bias) . output, where `hidden` may have no columns."""

    linear: np.ndarray
    hidden: np.ndarray
    bias: np.ndarray
    output: np.ndarray

    @classmethod
    def plain(cls, linear: np.ndarray) -> Ranker:
        empty = np.zeros(0, np.float32)
        return cls(linear, np.zeros((len(linear), 0), np.float32), empty, empty)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Ranker:
        return cls(**{name: np.array(values, np.float32) for name, values in stored.items()})

    def to_json(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in vars(self).items()}

    def __call__(self, x: np.ndarray) -> np.ndarray:
        rows = x.reshape(-1, x.shape[-1])
        active = rows @ self.hidden
        active += self.bias
        return (rows @ self.linear + np.maximum(active, 0, out=active) @ self.output).reshape(x.shape[:-1])


def _log_softmax(scores: np.ndarray) -> np.ndarray:
    scores = scores - scores.max(axis=1, keepdims=True)
    return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


def fit_ranker(
    x: np.ndarray, mass: np.ndarray, offset: np.ndarray, prior: np.ndarray, rng: np.random.Generator
) -> Ranker:
    """Fit a softmax over each query's candidates. x is (queries, candidates, features); `offset` bars padding."""
    plain = Ranker.plain(fit_linear(x, mass, offset, prior))
    held = min(len(x) // 5, 1000)
    if held < BATCH:
        return plain
    # The linear model saw the held-out queries, which errs on its side.
    deep = _fit_hidden(x[held:], mass[held:], offset[held:], plain.linear, rng)
    after, before = (_log_softmax(model(x[:held]) + offset[:held]) for model in (deep, plain))
    gain = ((after - before) * mass[:held]).sum(axis=1)
    return deep if gain.mean() > gain.std() / np.sqrt(held) else plain


def fit_linear(x: np.ndarray, mass: np.ndarray, offset: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Minimise -sum(mass * log softmax(x w)) + PRIOR_STRENGTH |w - prior|^2 / 2 by Newton's method."""
    if not mass.any():
        return prior
    total = mass.sum(axis=1, keepdims=True)

    def expand(weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        def piece(start: int, stop: int) -> tuple[float, np.ndarray, np.ndarray]:
            part = slice(start, stop)
            log_p = _log_softmax(x[part] @ weights + offset[part])
            p = np.exp(log_p)
            spread = x[part] - p[:, None] @ x[part]
            spread *= np.sqrt(p * total[part])[..., None]
            spread = spread.reshape(-1, len(prior))
            gradient = (p * total[part] - mass[part]).ravel() @ x[part].reshape(-1, len(prior))
            return -(mass[part] * log_p).sum(dtype=np.float64), gradient, spread.T @ spread

        loss, gradient, hessian = map(sum, zip(*parallel_ranges(piece, len(x), _QUERIES_A_PIECE), strict=True))
        drift = weights - prior
        penalty = PRIOR_STRENGTH * np.eye(len(prior))
        return loss + drift @ penalty @ drift / 2, gradient + penalty @ drift, hessian + penalty

    weights, (loss, gradient, hessian) = prior, expand(prior)
    for _ in range(20):
        step = np.linalg.solve(hessian, gradient).astype(np.float32)
        if step @ gradient < 1e-4 * total.sum():
            break
        for _ in range(20):
            new_loss, gradient, hessian = expand(weights - step)
            if new_loss <= loss:
                break
            step /= 2
        weights, loss = weights - step, new_loss
    return weights


def _fit_hidden(
    x: np.ndarray, mass: np.ndarray, offset: np.ndarray, linear: np.ndarray, rng: np.random.Generator
) -> Ranker:
    """Adam on the same loss, from the linear model and a hidden layer that adds nothing."""
    width = len(linear)
    hidden = rng.standard_normal((width, HIDDEN), np.float32) / width**0.5
    hidden[~x.any(axis=(0, 1))] = 0  # A feature that is absent now must stay inert.
    params = [linear.copy(), hidden, np.zeros(HIDDEN, np.float32), np.zeros(HIDDEN, np.float32)]
    linear, hidden, bias, output = params
    moments = [(np.zeros_like(param), np.zeros_like(param)) for param in params]
    steps = min(MAX_STEPS, EPOCHS * len(x) // BATCH)
    total = mass.sum(axis=1, dtype=np.float64)
    for step, batch in enumerate(rng.choice(len(x), (steps, BATCH), p=total / total.sum()), 1):
        rows = x[batch].reshape(-1, width)
        active = np.maximum(rows @ hidden + bias, 0)
        scores = (rows @ linear + active @ output).reshape(BATCH, -1) + offset[batch]
        wanted = mass[batch] / mass[batch].sum(axis=1, keepdims=True)
        error = (np.exp(_log_softmax(scores)) - wanted).ravel() / BATCH
        gate = (active > 0).astype(np.float32)
        gradients = (
            error @ rows,
            (rows.T * error) @ gate * output + WEIGHT_DECAY * hidden,
            error @ gate * output,
            error @ active + WEIGHT_DECAY * output,
        )
        rate = LEARNING_RATE * (1 - step / steps) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        for param, gradient, (first, second) in zip(params, gradients, moments, strict=True):
            first += 0.1 * (gradient - first)
            second += 0.01 * (gradient**2 - second)
            param -= rate * first / (np.sqrt(second) + 1e-8)
    return Ranker(*params)
