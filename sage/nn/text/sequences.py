"""Words as vectors, and the encoders that read them in order."""

import torch
from torch import Tensor, nn

from sage.core.texts import Padding, Words
from sage.nn.compute import mode
from sage.nn.fused import linear
from sage.nn.ops import gather_sum, take
from sage.nn.tables import RowTable

FEATURES = "tokens/words"
SEQUENCES = {
    "bilstm": "sage.nn.text.sequences:BiLstm",
    "cnn": "sage.nn.text.sequences:Cnn",
    "embeddings": "sage.nn.text.sequences:Sequence",
}


class Dense(nn.Module):
    """A linear layer over the last dimension, with a ReLU if asked, on Sage's products."""

    def __init__(self, inputs: int, outputs: int, relu: bool = False) -> None:
        super().__init__()
        self.linear, self.relu = nn.Linear(inputs, outputs), relu

    def forward(self, h: Tensor) -> Tensor:
        return linear(h.flatten(0, -2), self.linear, self.relu).unflatten(0, h.shape[:-1])


class Dropout(nn.Module):
    """Several times as fast as torch's on a CPU, as it draws a byte for each value. Its rate is in steps of 1/256."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.level = min(round(256 * rate), 255)

    def forward(self, h: Tensor) -> Tensor:
        if not (self.training and self.level):
            return h
        words = torch.empty(-(-h.numel() // 8), dtype=torch.int64, device=h.device).random_(-(2**63), None)
        kept = words.view(torch.uint8)[: h.numel()].view(h.shape).ge_(self.level)
        return h * kept.to(h.dtype).mul_(256 / (256 - self.level))


class WordInputs(nn.Module):
    """x[n] = the sum of node n's feature rows + a linear map of its normalised pretrained vector.

    Shapes:
        out: (nodes, width)
    """

    def __init__(self, width: int, frozen_width: int, dropout: float, tables: dict[str, RowTable]) -> None:
        super().__init__()
        self.width, self.tables, self.dropout = width, tables, Dropout(dropout)
        self.frozen = Dense(frozen_width, width) if frozen_width else None

    def forward(self, words: Words) -> Tensor:
        rows = self.tables[FEATURES].pull(words.rows)
        x = gather_sum(rows, words.offsets, words.indices, rows.new_full((len(words.indices),), self.width**0.5))
        if self.frozen is not None and words.frozen is not None:
            x = x + self.frozen(self.dropout(nn.functional.layer_norm(words.frozen.float(), words.frozen.shape[1:])))
        return torch.as_tensor(self.dropout(x))


def padded(x: Tensor, padding: Padding) -> Tensor:
    """(sentences, longest, width). The padding holds some node's vector."""
    return take(x, padding.nodes.flatten()).unflatten(0, padding.nodes.shape)


class BothWays(nn.Module):
    """One bidirectional LSTM layer, whose padding reaches no word. Packing would be slower on a CPU."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.ahead = nn.LSTM(inputs, outputs // 2, batch_first=True)
        self.back = nn.LSTM(inputs, outputs - outputs // 2, batch_first=True)

    def forward(self, x: Tensor, padding: Padding, start: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """`start` has each direction's first hidden state."""

        def mirror(h: Tensor) -> Tensor:
            return take(h.float().flatten(0, 1), padding.mirrored).view(h.shape)

        first, last = [(it[None].contiguous(), torch.zeros_like(it[None])) for it in start] if start else (None, None)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=mode.bf16):
            ahead, back = self.ahead(x, first)[0], self.back(mirror(x), last)[0]
        return torch.cat([ahead.float(), mirror(back)], 2)


class Sequence(nn.Module):
    """Leaves the words as they are. A subclass sets `layers`, each of which is added to its input.

    Shapes:
        x, out: (sentences, longest, width)
    """

    def __init__(self, width: int, depth: int, dropout: float) -> None:
        super().__init__()
        self.layers, self.dropout = nn.ModuleList(), Dropout(dropout)

    def forward(self, x: Tensor, padding: Padding) -> Tensor:
        for layer in self.layers:
            x = x + self.dropout(layer(x, padding))
        return x


class BiLstm(Sequence):
    def __init__(self, width: int, depth: int, dropout: float) -> None:
        super().__init__(width, depth, dropout)
        self.layers.extend(BothWays(width, width) for _ in range(depth))


class _Convolution(nn.Module):
    """Over five words, with zeros beyond the sentence."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.filters = Dense(5 * width, width, relu=True)

    def forward(self, x: Tensor, padding: Padding) -> Tensor:
        wide = nn.functional.pad(x * padding.real[:, :, None], (0, 0, 2, 2))
        return torch.as_tensor(self.filters(torch.cat([wide[:, at : at + x.shape[1]] for at in range(5)], 2)))


class Cnn(Sequence):
    def __init__(self, width: int, depth: int, dropout: float) -> None:
        super().__init__(width, depth, dropout)
        self.layers.extend(_Convolution(width) for _ in range(depth))
