"""Triton kernels for CUDA. With TRITON_INTERPRET=1 they also run on CPU tensors.

The compiler evaluates annotations, and accepts only Triton's own types.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _gather_sum(
    table: tl.tensor,
    selves: tl.tensor,
    offsets: tl.tensor,
    indices: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    stride: tl.tensor,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    EDGES: tl.constexpr,
    SELVES: tl.constexpr,
    WEIGHTED: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    inside = columns < WIDTH
    start, stop = tl.load(offsets + row), tl.load(offsets + row + 1)
    total = tl.zeros([EDGES, COLUMNS], tl.float32)
    first = start
    while first < stop:
        edges = first + tl.arange(0, EDGES)
        real = edges < stop
        nodes = tl.load(indices + edges, mask=real, other=0).to(tl.int64)
        places = table + nodes[:, None] * stride + columns[None, :]
        values = tl.load(places, mask=real[:, None] & inside[None, :], other=0).to(tl.float32)
        if WEIGHTED:
            values *= tl.load(weights + edges, mask=real, other=0)[:, None]
        total += values
        first += EDGES
    pooled = tl.sum(total, 0)
    if not WEIGHTED:
        pooled /= tl.maximum(stop - start, 1).to(tl.float32)
    target = out + row * WIDTH * (1 + SELVES) + columns
    if SELVES:
        own = tl.load(table + tl.load(selves + row).to(tl.int64) * stride + columns, mask=inside)
        tl.store(target, own.to(out.dtype.element_ty), mask=inside)
    tl.store(target + WIDTH * SELVES, pooled.to(out.dtype.element_ty), mask=inside)


def gather_sum(
    table: Tensor,
    selves: Tensor | None,
    offsets: Tensor,
    indices: Tensor,
    weights: Tensor | None,
    dtype: torch.dtype,
) -> Tensor:
    """As the Numba kernel of this name; sums are in float32 whatever the types."""
    rows, width, doubled = len(offsets) - 1, table.shape[1], int(selves is not None)
    out = torch.empty((rows, width * (1 + doubled)), dtype=dtype, device=table.device)
    columns = min(128, triton.next_power_of_2(width))
    # A list is one program's work, so long ones, such as a relation's gradient, need many edges in flight.
    edges, warps = (min(4096 // columns, 512), 8) if len(indices) > 64 * rows else (4, 1)
    if rows:
        _gather_sum[(rows, triton.cdiv(width, columns))](
            *(table, selves, offsets, indices, weights, out, table.stride(0)),
            *(width, columns, edges, doubled, weights is not None),
            num_warps=warps,
            enable_fp_fusion=True,
        )
    return out


@triton.jit
def _mix(value: tl.tensor) -> tl.tensor:
    value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9
    value = (value ^ (value >> 27)) * 0x94D049BB133111EB
    return value ^ (value >> 31)


@triton.jit(do_not_specialize=["seed", "count"])
def _draw(
    indptr: tl.tensor,
    keys: tl.tensor,
    nodes: tl.tensor,
    offsets: tl.tensor,
    edges: tl.tensor,
    seed: tl.tensor,
    count: tl.tensor,
    FANOUT: tl.constexpr,
    SLOTS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    real = rows < count
    node = tl.load(nodes + rows, mask=real, other=0).to(tl.int64)
    start = tl.load(indptr + node)
    degree = tl.load(indptr + node + 1) - start
    stream = _mix((tl.load(keys + node) ^ seed).to(tl.uint64))
    slots = tl.arange(0, SLOTS)
    chosen = tl.full([ROWS, SLOTS], -1, tl.int64)
    for slot in range(FANOUT):
        stream += 0x9E3779B97F4A7C15
        limit = degree - FANOUT + slot
        draw = (_mix(stream) >> 11).to(tl.float64) / 9007199254740992
        pick = (draw * (limit + 1).to(tl.float64)).to(tl.int64)
        repeated = tl.max((chosen == pick[:, None]).to(tl.int32), 1) > 0
        pick = tl.where(degree <= FANOUT, slot, tl.where(repeated, limit, pick))
        chosen = tl.where(slots[None, :] == slot, pick[:, None], chosen)
    first = tl.load(offsets + rows, mask=real, other=0)
    used = real[:, None] & (slots[None, :] < tl.minimum(degree, FANOUT)[:, None])
    tl.store(edges + first[:, None] + slots[None, :], start[:, None] + chosen, mask=used)


def draw(indptr: Tensor, keys: Tensor, nodes: Tensor, fanout: int, seed: int) -> tuple[Tensor, Tensor]:
    """Offsets and edges of a uniform sample: the very ones that the Numba kernel draws."""
    offsets = torch.zeros(len(nodes) + 1, dtype=torch.int64, device=nodes.device)
    torch.cumsum((indptr[1:][nodes] - indptr[nodes]).clamp_(max=fanout), 0, out=offsets[1:])
    edges = torch.empty(int(offsets[-1]), dtype=torch.int64, device=nodes.device)
    slots = triton.next_power_of_2(fanout)
    rows = max(1, 1024 // slots)
    if len(edges):
        _draw[(triton.cdiv(len(nodes), rows),)](
            indptr, keys, nodes, offsets, edges, seed, len(nodes), fanout, slots, rows, enable_fp_fusion=False
        )
    return offsets, edges
