"""How and in what precision tensors are computed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sage.core.errors import JobError


@dataclass
class _Mode:
    bf16: bool = False
    # Tests turn this on to run the CUDA code on CPU tensors.
    portable: bool = False


mode = _Mode()
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def on_host(tensor: Tensor) -> bool:
    """Whether the Numba kernels serve this tensor."""
    return tensor.device.type == "cpu" and not mode.portable


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def choose_device(wanted: str) -> torch.device:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise JobError("train.device: cuda, but torch sees no GPU. Install a CUDA build of torch, or use `auto`.")
    use_gpu = wanted != "cpu" and torch.cuda.is_available()
    return torch.device("cuda", torch.cuda.current_device()) if use_gpu else torch.device("cpu")


def device_budget(device: torch.device) -> int:
    """The most bytes that one table may take there."""
    return torch.cuda.mem_get_info(device)[0] // 3 if device.type == "cuda" else 1 << 62


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


@contextmanager
def precision(wanted: str, device: torch.device) -> Iterator[None]:
    previous, mode.bf16 = mode.bf16, wanted == "bf16" or (wanted == "auto" and _has_bf16(device))
    try:
        yield
    finally:
        mode.bf16 = previous


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


def product_type() -> torch.dtype:
    return torch.bfloat16 if mode.bf16 else torch.float32


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """A product outside autograd. In float32 on a CPU, torch's own is half as fast on AMD as oneDNN's."""
    left, right = left.detach(), right.detach()
    if not on_host(left) or left.dtype != torch.float32:
        return left @ right
    if _HAS_ONEDNN and left.numel() and right.numel():
        return torch.as_tensor(torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], ""))
    return torch.from_numpy(left.numpy() @ right.numpy())
