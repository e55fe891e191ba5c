"""When to stop, and which weights to keep."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Stopping:
    """Keeps the latest weights that are not clearly worse than the best.

    "Clearly" is a standard error of the paired difference, so a small validation set cannot end
    training by noise alone.
    """

    patience: int
    best: list[float] = field(default_factory=list)
    kept_step: int = 0
    since_best: int = 0
    since_kept: int = 0

    def observe(self, step: int, scores: np.ndarray) -> bool:
        """Take each validation example's score. Returns whether to keep these weights."""
        gains = scores - np.array(self.best) if self.best else np.ones(1)
        improved = gains.mean() > 0
        keep = bool(gains.mean() >= -gains.std() / np.sqrt(len(gains)))
        self.best = scores.tolist() if improved else self.best
        self.kept_step = step if keep else self.kept_step
        self.since_best = 0 if improved else self.since_best + 1
        self.since_kept = 0 if keep else self.since_kept + 1
        return keep

    @property
    def done(self) -> bool:
        return self.since_kept >= self.patience or self.since_best >= 3 * self.patience
