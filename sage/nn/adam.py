"""Adam on torch's fused kernel. The class in `torch.optim` loads the compiler, which takes a second and 150 MB."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

_STATE = ("exp_avg", "exp_avg_sq", "step")


class Adam:
    """`state` has the tensors `<number>/<name>` of each parameter that has had a gradient."""

    def __init__(
        self, parameters: Iterable[Tensor], weight_decay: float = 0.0, betas: tuple[float, float] = (0.9, 0.999)
    ) -> None:
        self._parameters, self._weight_decay, self._betas = list(parameters), weight_decay, betas
        self.state: dict[str, Tensor] = {}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.state = {name: it.to(self._parameters[0].device, copy=True) for name, it in state.items()}

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Apply the gradients, and clear them."""
        moving = {number: it for number, it in enumerate(self._parameters) if it.grad is not None}
        for number, values in moving.items():
            if f"{number}/step" not in self.state:
                zeros = torch.zeros_like(values), torch.zeros_like(values), values.new_zeros(())
                self.state |= {f"{number}/{name}": it for name, it in zip(_STATE, zeros, strict=True)}
        means, squares, steps = ([self.state[f"{number}/{name}"] for number in moving] for name in _STATE)
        gradients = [it.grad for it in self._parameters if it.grad is not None]
        rates: Any = {"lr": rate, "beta1": self._betas[0], "beta2": self._betas[1], "weight_decay": self._weight_decay}
        lists = list(moving.values()), gradients, means, squares, list[Tensor](), steps
        adam(*lists, fused=True, amsgrad=False, maximize=False, eps=1e-8, **rates)
        for values in moving.values():
            values.grad = None
