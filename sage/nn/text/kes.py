"""KES (Kapanipathi et al. 2020): a text model's vector beside that of a knowledge subgraph."""

import torch
from torch import Tensor, nn

from sage.core.blocks import Block
from sage.core.texts import Subgraphs
from sage.nn.ops import gather_sum, take
from sage.nn.rgcn import RelationalLayer
from sage.nn.text.sequences import Dense, Dropout


def _without_words(encoder: SubgraphEncoder, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Stored weights that lack `words` add nothing to the text model's inputs."""
    for name, values in encoder.words.state_dict(prefix=f"{prefix}words.").items():
        weights.setdefault(name, torch.zeros_like(values))


class SubgraphEncoder(nn.Module):
    """R-GCN layers, whose own term is the self-loop, and a weighted readout.

        h[c]  = W (concept c's vector) + a vector for the sentences that name c; a supernode has a learned one
        pairs = [ReLU(sum of sigmoid(w . h[c]) V h[c] over the concepts) | h[premise's] | h[hypothesis's]]
        words = U h[the concept that the word names, or else zero] + u

    `words` is added to the text model's inputs. The paper joins the two only at the end, where one changed word is
    lost among the concepts that the sentences share.

    Shapes:
        pairs: (pairs, 3 width)
        words: (words, word_width)
    """

    def __init__(
        self, vector_width: int, width: int, word_width: int, layers: list[RelationalLayer], dropout: float
    ) -> None:
        super().__init__()
        self.concepts, self.kinds = Dense(vector_width, width), nn.Parameter(torch.randn(6, width))
        self.layers, self.dropout, self.outputs = nn.ModuleList(layers), Dropout(dropout), 3 * width
        self.words, self.gates, self.values = Dense(width, word_width), Dense(width, 1), Dense(width, width)
        self.register_load_state_dict_pre_hook(_without_words)

    def forward(self, graphs: Subgraphs) -> tuple[Tensor, Tensor]:
        count, pairs = len(graphs.sides), len(graphs.pairs) - 1
        concepts = self.concepts(self.dropout(graphs.vectors)) + take(self.kinds, graphs.sides)
        h = torch.cat([concepts, self.kinds[4:].repeat_interleave(pairs, 0)])
        nodes = torch.arange(len(h), device=h.device)
        block = Block(nodes, nodes, graphs.offsets, graphs.sources, relations=graphs.relations)
        for layer in self.layers:
            h = layer(h, block).relu()
        read = gather_sum(self.values(h), graphs.pairs, nodes[:count], self.gates(h)[:count, 0].sigmoid())
        return torch.cat([read.relu(), *h[count:].split(pairs)], 1), self.words(gather_sum(h, *graphs.mentions))


class PairScores(nn.Module):
    """The classes' scores from the text model's vector and, if there is a `graph`, the subgraph's."""

    def __init__(
        self, text_width: int, graph: SubgraphEncoder | None, hidden: int, classes: int, dropout: float
    ) -> None:
        super().__init__()
        self.text, self.scores, self.dropout = Dense(text_width, hidden), Dense(hidden, classes), Dropout(dropout)
        self.graph, self.joined = graph, graph and Dense(graph.outputs, hidden)

    def forward(self, text: Tensor, subgraphs: Tensor | None) -> Tensor:
        h = self.text(self.dropout(text))
        if self.joined:
            h = h + self.joined(subgraphs)
        return torch.as_tensor(self.scores(self.dropout(h.relu())))
