"""A recurrent decoder that attends to a sentence's nodes, and its beam search."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sage.nn.text.sequences import Dense, Dropout

END = 0  # also what the decoder reads first


class _Memory(NamedTuple):
    """(sentences, nodes, width) twice, and (sentences, 1, nodes): 0, or -inf for padding."""

    keys: Tensor
    values: Tensor
    absent: Tensor


class AttentionDecoder(nn.Module):
    """A GRU with Luong's attention and input feeding.

        s[t] = GRU([E y[t - 1] | o[t - 1]], s[t - 1])
        o[t] = tanh(W [s[t] | sum of softmax(s[t] . K h[n]) h[n] over the nodes n])

    Shapes:
        h:    (sentences, nodes, width)
        real: (sentences, nodes)
    """

    def __init__(self, width: int, words: int, dropout: float) -> None:
        super().__init__()
        self.words, self.cell = nn.Embedding(words, width), nn.GRUCell(2 * width, width)
        self.start, self.keys, self.mix = Dense(width, width), Dense(width, width), nn.Linear(2 * width, width)
        self.scores, self.dropout = Dense(width, words), Dropout(dropout)

    def _begin(self, h: Tensor, real: Tensor, beams: int) -> tuple[_Memory, Tensor, Tensor]:
        h = nn.functional.layer_norm(h, h.shape[2:])  # sums over arcs would saturate the output
        absent = torch.where(real, 0.0, -torch.inf)[:, None]
        state = self.start((absent.softmax(2) @ h)[:, 0]).tanh().repeat_interleave(beams, 0)
        return _Memory(self.keys(h) / h.shape[2] ** 0.5, h, absent), state, torch.zeros_like(state)

    def _step(self, memory: _Memory, words: Tensor, state: Tensor, output: Tensor) -> tuple[Tensor, Tensor]:
        state = self.cell(torch.cat([words, output], 1), state)
        queries = state.view(len(memory.keys), -1, state.shape[1])
        context = (queries @ memory.keys.mT + memory.absent).softmax(2) @ memory.values
        return state, self.mix(torch.cat([state, context.flatten(0, 1)], 1)).tanh()

    def forward(self, h: Tensor, real: Tensor, targets: Tensor) -> Tensor:
        """Scores for each word of `targets`, (sentences, longest) padded with -1, given the words before it."""
        memory, state, output = self._begin(h, real, 1)
        before, outputs = nn.functional.pad(targets[:, :-1].clamp_min(END), (1, 0), value=END), []
        for words in self.dropout(self.words(before)).unbind(1):
            state, output = self._step(memory, words, state, output)
            outputs.append(output)
        return torch.as_tensor(self.scores(self.dropout(torch.stack(outputs, 1)[targets >= 0])))

    def search(self, h: Tensor, real: Tensor, beams: int, limits: Tensor) -> tuple[list[list[int]], Tensor]:
        """Each sentence's best words, at most `limits` of them, and their mean log probability with the end's."""
        memory, state, output = self._begin(h, real, beams)
        count, vocabulary = len(h), self.words.num_embeddings
        totals = h.new_full((count, beams), -torch.inf).index_fill(1, limits.new_zeros(1), 0)
        written, firsts = limits.new_full((count * beams, 1), END), beams * torch.arange(count, device=h.device)
        best, found = h.new_full((count,), -torch.inf), [list[int]() for _ in range(count)]
        for length in range(int(limits.max()) + 1):
            state, output = self._step(memory, self.words(written[:, -1]), state, output)
            scores = totals[:, :, None] + self.scores(output).log_softmax(1).view(count, beams, vocabulary)
            # A beam may end only if that is among the best moves, or at the limit.
            last = (length >= limits)[:, None]
            among_best = scores[:, :, END] >= scores.flatten(1).topk(beams).values[:, -1:]
            ended, which = (scores[:, :, END].masked_fill(~(among_best | last), -torch.inf) / (length + 1)).max(1)
            for row in (ended > best).nonzero()[:, 0].tolist():
                found[row] = written[firsts[row] + which[row], 1:].tolist()
            best = best.maximum(ended)
            scores[:, :, END] = -torch.inf
            totals, moves = scores.flatten(1).topk(beams)
            totals = totals.masked_fill(last | (totals[:, :1] / (length + 1) < best[:, None]), -torch.inf)
            if totals.isneginf().all():
                break
            parents = (firsts[:, None] + moves // vocabulary).flatten()
            written = torch.cat([written[parents], (moves % vocabulary).view(-1, 1)], 1)
            state, output = state[parents], output[parents]
        return found, best
