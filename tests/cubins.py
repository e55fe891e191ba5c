"""Call the Triton kernels, but compile each launch for an H100 in place of starting it. No GPU is needed."""

from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from sage.kernels import device

compiled = []


class Compiler:
    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return lambda *values, **options: compiled.append(self.kernel.warmup(*values, grid=grid, **options))


if __name__ == "__main__":
    answers = {"device": 0, "stream": 0, "target": GPUTarget("cuda", 90, 32)}
    driver = SimpleNamespace(**{f"get_current_{name}": lambda *_, it=it: it for name, it in answers.items()})
    triton.runtime.driver.set_active(driver)
    device._gather_sum, device._draw = Compiler(device._gather_sum), Compiler(device._draw)
    offsets, nodes = torch.tensor([0, 500]), torch.zeros(500, dtype=torch.int32)
    device.gather_sum(torch.ones(1, 100).bfloat16(), nodes, offsets, nodes[:5], None, torch.bfloat16)
    device.gather_sum(torch.ones(1, 1), None, offsets, nodes.long(), torch.ones(500), torch.float32)
    for fanout, seed in ((1, 7), (25, 1 << 62), (256, 1 << 62)):
        device.draw(offsets, offsets, nodes, fanout, seed)
    assert len(compiled) == 5 and all(it.asm["cubin"] for it in compiled)
