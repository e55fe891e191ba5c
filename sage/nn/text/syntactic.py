"""The syntactic GCN (Marcheggiani and Titov 2017), over a sequence encoder."""

import torch
from torch import Tensor, nn

from sage.core.texts import NEAR, Arcs, Questions, Sentences
from sage.nn.ops import gather_sum, take
from sage.nn.text.sequences import Dense, Dropout, Sequence, padded


class GatedLayer(nn.Module):
    """Weights by direction, biases by label, and a gate on each arc.

        out[v] = ReLU(sum of g(u, v) (W[direction] h[u] + b[direction] + b[label]) over the arcs u -> v)
        g(u, v) = sigmoid(w[direction] . h[u] + c[direction] + c[label])

    In training, each arc that is not a loop is dropped with the chance `edge_dropout`.

    Shapes:
        h, out: (nodes, width)
    """

    def __init__(self, width: int, directions: int, labels: int, edge_dropout: float = 0.0) -> None:
        super().__init__()
        self.directions, self.edge_dropout = directions, edge_dropout
        self.messages, self.gates = Dense(width, directions * width), Dense(width, directions)
        self.label_biases = nn.Parameter(torch.zeros(labels, width))
        self.label_gates = nn.Parameter(torch.zeros(labels, 1))

    def forward(self, h: Tensor, arcs: Arcs) -> Tensor:
        sent = arcs.sources * self.directions + arcs.directions
        gates = (take(self.gates(h).view(-1, 1), sent) + take(self.label_gates, arcs.labels))[:, 0].sigmoid()
        if self.training and self.edge_dropout:
            kept = (torch.rand_like(gates) >= self.edge_dropout) / (1 - self.edge_dropout)
            gates = gates * torch.where(arcs.directions == 0, 1.0, kept)
        summed = gather_sum(self.messages(h).view(-1, h.shape[1]), arcs.offsets, sent, gates)
        return (summed + gather_sum(self.label_biases, arcs.offsets, arcs.labels, gates)).relu_()


def span_means(h: Tensor, questions: Questions) -> Tensor:
    """(questions, 2 width): the mean of each span."""
    return torch.cat([gather_sum(h, offsets, copies) for offsets, copies in questions.members], 1)


class SentenceEncoder(nn.Module):
    """A sequence encoder over the tokens, and then gated layers over all nodes, each added to its input.

    With questions, the sequence is read once, and the gated layers run on a copy for each question that knows each
    node's distance from the marked spans.

    Shapes:
        x:   (nodes, hidden)
        out: (nodes or copies, width)
    """

    threads_itself = False

    def __init__(self, sequence: Sequence, hidden: int, width: int, layers: list[GatedLayer], dropout: float) -> None:
        super().__init__()
        self.sequence, self.layers, self.dropout = sequence, nn.ModuleList(layers), Dropout(dropout)
        self.narrow, self.marks = Dense(hidden, width), nn.Parameter(0.3 * torch.randn(4 * NEAR + 4, width))

    def forward(self, x: Tensor, batch: Sentences) -> Tensor:
        padding, questions = batch.padding, batch.questions
        places = padding.real.flatten().nonzero()[:, 0]
        read = take(self.sequence(padded(x, padding), padding).flatten(0, 1), places)
        h = self.narrow(read if len(read) == len(x) else x.index_copy(0, padding.nodes.flatten()[places], read))
        if questions is not None:
            pairs = torch.arange(0, 2 * len(questions.nodes) + 1, 2, device=h.device)
            h = take(h, questions.nodes) + 2 * gather_sum(self.marks, pairs, questions.marks.flatten())
        for layer in self.layers:
            h = h + self.dropout(layer(h, batch.arcs))
        return torch.as_tensor(h)


class TokenScores(nn.Module):
    """Each token's scores from its state and, with questions, from that of the predicate and their product."""

    def __init__(self, width: int, hidden: int, labels: int, asked: bool) -> None:
        super().__init__()
        self.hidden, self.scores = Dense(width * (1 + 2 * asked), hidden, relu=True), Dense(hidden, labels)

    def forward(self, h: Tensor, batch: Sentences) -> Tensor:
        if (questions := batch.questions) is None:
            h = take(h, batch.padding.nodes[batch.padding.real])
        else:
            marked = take(gather_sum(h, *questions.members[0]), questions.question[questions.tokens])
            h = h if len(questions.tokens) == len(h) else take(h, questions.tokens)
            h = torch.cat([h, marked, h * marked.tanh()], 1)
        return torch.as_tensor(self.scores(self.hidden(h)))


class SpanScores(nn.Module):
    """Each question's scores, from its two spans and the maximum over its sentence (Zhang, Qi and Manning 2018)."""

    def __init__(self, width: int, hidden: int, labels: int) -> None:
        super().__init__()
        self.hidden, self.scores = Dense(3 * width, hidden, relu=True), Dense(hidden, labels)

    def forward(self, h: Tensor, batch: Sentences) -> Tensor:
        assert batch.questions is not None
        spans = span_means(h, batch.questions)
        owners = batch.questions.question[:, None].expand_as(h)
        most = h.new_zeros((len(spans), h.shape[1])).scatter_reduce(0, owners, h, "amax", include_self=False)
        return torch.as_tensor(self.scores(self.hidden(torch.cat([spans, most], 1))))
