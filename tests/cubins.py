"""Run the Triton kernels' launchers, but compile each launch for an H100 in place of starting it. No GPU is needed."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from sage.kernels import device

compiled = []


class Compiler:
    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *values, **options):
        given = list(zip(self.kernel.params, values, strict=True))
        fixed = {it.name: value for it, value in given if it.is_constexpr or value is None}
        types = {it.name: "constexpr" if it.name in fixed else mangle_type(value) for it, value in given}
        source = ASTSource(self.kernel, types, fixed)
        compiled.append(triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options).asm["cubin"])


if __name__ == "__main__":
    device._gather_sum, device._draw = Compiler(device._gather_sum), Compiler(device._draw)
    offsets, nodes = torch.tensor([0, 500]), torch.zeros(500, dtype=torch.int32)
    device.gather_sum(torch.ones(1, 100).bfloat16(), nodes, offsets, nodes[:5], None, torch.bfloat16)
    device.gather_sum(torch.ones(1, 1), None, offsets, nodes.long(), torch.ones(500), torch.float32)
    for fanout, seed in ((1, 7), (25, 1 << 62)):
        device.draw(offsets, offsets, nodes, fanout, seed)
    assert len(compiled) == 4 and all(compiled)
