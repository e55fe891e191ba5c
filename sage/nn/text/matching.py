"""Text models for entailment: from the words of a premise and a hypothesis to one vector."""

import torch
from torch import Tensor, nn

from sage.core.texts import Padding
from sage.nn.text.sequences import BothWays, Dense, Dropout

MATCHERS = {
    "match-lstm": "sage.nn.text.matching:MatchLstm",
    "bert": "sage.nn.text.matching:MatchLstm",
    "decomposable-attention": "sage.nn.text.matching:DecomposableAttention",
    "hbmp": "sage.nn.text.matching:Hbmp",
}


def _aligned(scores: Tensor, words: Tensor, padding: Padding) -> Tensor:
    return scores.masked_fill(~padding.real[:, None], -torch.inf).softmax(2) @ words


def _most(h: Tensor, padding: Padding) -> Tensor:
    return h.masked_fill(~padding.real[:, :, None], -torch.inf).max(1).values


def _mean(h: Tensor, padding: Padding) -> Tensor:
    return ((padding.real / padding.real.sum(1, keepdim=True))[:, None] @ h)[:, 0]


class Matcher(nn.Module):
    """Subclass it: set `outputs`, and write forward(premise, hypothesis, premises, hypotheses).

    Shapes:
        premise, hypothesis: (pairs, longest, width), each with its Padding
        out:                 (pairs, outputs)
    """

    outputs: int
    threads_itself = False

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)


class MatchLstm(Matcher):
    """Wang and Jiang (2016), with the attention taken at once, and not inside the recurrence.

    p, h = BiLSTM(premise), BiLSTM(hypothesis);  a[j] = sum of softmax(h[j] . p[i]) p[i] over i
    out = [max | mean] over j of BiLSTM(ReLU(W [h[j] | a[j] | h[j] - a[j] | h[j] * a[j]]))
    """

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__(width, dropout)
        self.context, self.compare = BothWays(width, width), Dense(4 * width, width, relu=True)
        self.match, self.outputs = BothWays(width, width), 2 * width

    def forward(self, premise: Tensor, hypothesis: Tensor, premises: Padding, hypotheses: Padding) -> Tensor:
        p, h = premise + self.context(premise, premises), hypothesis + self.context(hypothesis, hypotheses)
        a = _aligned(h @ p.mT / h.shape[2] ** 0.5, p, premises)
        matched = self.match(self.dropout(self.compare(torch.cat([h, a, h - a, h * a], 2))), hypotheses)
        return torch.cat([_most(matched, hypotheses), _mean(matched, hypotheses)], 1)


class DecomposableAttention(Matcher):
    """Parikh et al. (2016): attend by F(p[i]) . F(h[j]), compare each word with what it attends to by G, and sum."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__(width, dropout)
        self.attend = nn.Sequential(Dense(width, width, relu=True), Dense(width, width, relu=True))
        self.compare = nn.Sequential(Dense(2 * width, width, relu=True), self.dropout, Dense(width, width, relu=True))
        self.outputs = 2 * width

    def forward(self, premise: Tensor, hypothesis: Tensor, premises: Padding, hypotheses: Padding) -> Tensor:
        scores = self.attend(premise) @ self.attend(hypothesis).mT
        sides = [
            (premise, _aligned(scores, hypothesis, hypotheses), premises),
            (hypothesis, _aligned(scores.mT, premise, premises), hypotheses),
        ]
        sums = [(self.compare(torch.cat(both, 2)) * padding.real[:, :, None]).sum(1) for *both, padding in sides]
        return torch.cat(sums, 1)


class Hbmp(Matcher):
    """Talman, Yli-Jyrä and Tiedemann (2019): three BiLSTMs read the same words, and each is max-pooled.

    Each starts from the last outputs of the one before. The sentences' vectors u and v give [u | v | |u - v| | u * v].
    """

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__(width, dropout)
        self.levels, self.outputs = nn.ModuleList(BothWays(width, width) for _ in range(3)), 12 * width

    def _sentence(self, words: Tensor, padding: Padding) -> Tensor:
        pooled, start, half = [], None, words.shape[2] // 2
        for level in self.levels:
            h = level(words, padding, start)
            start = h[torch.arange(len(h)), padding.real.sum(1) - 1, :half], h[:, 0, half:]
            pooled.append(_most(h, padding))
        return torch.cat(pooled, 1)

    def forward(self, premise: Tensor, hypothesis: Tensor, premises: Padding, hypotheses: Padding) -> Tensor:
        u, v = self._sentence(premise, premises), self._sentence(hypothesis, hypotheses)
        return torch.cat([u, v, (u - v).abs(), u * v], 1)
