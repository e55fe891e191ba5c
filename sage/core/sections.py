"""The sections of a job file. A setting left as None takes its model's default."""

import os
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from sage.core.errors import suggest

IN_MEMORY = "<table>"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def as_source(value: Any) -> Any:
    """A path as text, or an Arrow, pandas or Polars table as Arrow."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if hasattr(value, "__arrow_c_stream__"):
        import pyarrow as pa

        try:
            return pa.table(value)
        except pa.ArrowException as error:
            raise ValueError(f"give each column one type ({'; '.join(map(str, error.args))})") from None
    raise ValueError("expected a path, or an Arrow, pandas or Polars table")


def _as_holdout(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        if value and not 0 < value < 1:
            raise ValueError("expected a fraction from 0 to below 1, or a path")
        return value if value is None else float(value)
    return as_source(value)


def _as_window(value: Any) -> Any:
    if isinstance(value, str) and (match := re.fullmatch(r"(\d+\.?\d*) ?([smhdw])", value)) and float(match[1]):
        return match[1] + match[2]
    if isinstance(value, int | float) and not isinstance(value, bool) and value > 0:
        return float(value)
    raise ValueError("expected a length such as 90d, 12h or 30m, or a number above 0")


def _as_name(value: str) -> str:
    if not re.fullmatch(r"\w[\w-]*", value):
        raise ValueError("a name may hold only letters, digits, '_' and '-'")
    return value


_as_json = PlainSerializer(lambda value: IN_MEMORY if hasattr(value, "schema") else value, when_used="json")
Source = Annotated[Any, BeforeValidator(as_source), _as_json]
Holdout = Annotated[Any, BeforeValidator(_as_holdout), _as_json]
Name = Annotated[str, AfterValidator(_as_name)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(str(key), cls.model_fields)}")
        return values

    def with_defaults(self, defaults: dict[str, Any]) -> Self:
        unset = {key: value for key, value in defaults.items() if getattr(self, key) is None}
        return self.model_copy(update=unset)


class Feature(Section):
    kind: Literal["number", "category", "tags", "vector", "text"] = Field(
        description="`number`, `category`, `tags`, `vector` or `text`. A bare kind stands for `{kind: ...}`."
    )
    separator: str = Field(default="|", min_length=1, description="Splits `tags` that are held in one string.")
    encoder: str | None = Field(default=None, description="A sentence-transformers model or folder, for `text`.")


Features = dict[
    str,
    Annotated[Feature, BeforeValidator(lambda value: {"kind": value} if isinstance(value, str) else value)],
]


class Nodes(Section):
    path: Source = Field(description="File, folder or glob; Parquet or CSV; any fsspec URL.")
    id: str = Field(default="id", description="The column of ids.")
    features: Features = Field(default={}, description="Columns that the model reads, each with its kind.")
    keep: list[str] = Field(default=[], description="Columns shown in results and usable in `where`.")
    label: str | None = Field(default=None, description="The class column, to classify by. Lists give several labels.")
    label_separator: str | None = Field(default=None, min_length=1, description="Splits labels held in one string.")
    split: str | None = Field(
        default=None, description="A column of train, valid and test, or of folds, to classify by."
    )

    @property
    def columns(self) -> list[str]:
        named = [*self.features, *self.keep, self.label, self.split]
        return list(dict.fromkeys(name for name in named if name))


class End(Section):
    type: Name = Field(description="The node type. The same type at both ends gives a one-type graph.")
    column: str = Field(description="The column of ids.")


class Edges(Section):
    path: Source = Field(description="File, folder or glob; Parquet or CSV; any fsspec URL.")
    source: End
    target: End
    relation: str | None = Field(default=None, description="For triples: the column that names each row's relation.")
    time: str | None = Field(default=None, description="A column of numbers, dates or timestamps.")
    time_format: str | None = Field(default=None, description="A strptime format, for dates that could be misread.")
    weight: str | None = Field(default=None, description="Weighs sampling, pooling and the loss; 0 drops the edge.")
    where: str | None = Field(default=None, description="A SQL condition that rows must meet.")
    features: Features = Field(default={}, description="Columns that gate each edge's message.")
    directed: bool = Field(default=False, description="Pass messages only from source to target.")
    missing_ids: Literal["error", "skip"] = Field(
        default="error", description="A row without an id is an `error`, or `skip` counts it and goes on."
    )
    negative_weights: Literal["error", "skip"] = Field(default="error", description="The same, for a weight below 0.")
    window: Annotated[str | float, BeforeValidator(_as_window)] | None = Field(
        default=None,
        description="Keep only edges this close to the latest: `90d` (`s`, `m`, `h`, `d`, `w`), or a number in "
        "the time column's unit.",
    )

    @property
    def window_length(self) -> float:
        window = self.window or 0.0
        return float(window[:-1]) * _SECONDS[window[-1]] if isinstance(window, str) else window


class Split(Section):
    by: Literal["time", "random"] | None = Field(
        default=None, description="`time` or `random`. Default: `time` if there is a time column."
    )
    valid: Holdout = Field(
        default=None, description="A fraction or a path. Default: 0.05, or 0.1 with no test fraction."
    )
    test: Holdout = Field(default=None, description="A fraction or a path. Default: 0.1, or 0 if `valid` is a path.")
    folds: int | None = Field(default=None, ge=2, description="To classify: cross-validate, then train on everything.")
    context: Source | None = Field(
        default=None, description="For `complete`: triples that are not trained on, but known when `test` is measured."
    )


class Walks(Section):
    count: PositiveInt = Field(default=50, description="Walks from each node.")
    length: PositiveInt = Field(default=2, description="Most visits that one walk counts.")
    restart: Fraction = Field(default=0.5, description="Chance that a walk ends after each visit.")


class ModelOptions(Section):
    name: str = Field(
        default="sage",
        description="`sage` for the task's best model, [another](choosing.md), or `package.module:Class`.",
    )
    dim: PositiveInt | None = Field(default=None, description="Width of the vectors.")
    hidden: PositiveInt | None = Field(default=None, description="Width of the inner layers.")
    fanouts: list[PositiveInt] | None = Field(
        default=None, min_length=1, description="Neighbours sampled at each hop, from the seeds outward."
    )
    aggregator: Literal["mean", "pool", "lstm", "gcn"] | None = Field(
        default=None, description="For `graphsage`: `mean`, `gcn`, `pool` or `lstm`."
    )
    readout: Literal["sum", "mean", "attention"] | None = Field(
        default=None, description="For `classify-graphs`: `sum`, `mean` or `attention`."
    )
    ids: Literal["auto"] | bool | list[str] = Field(
        default="auto", description="Which node types learn an input for each id: `auto`, `true`, `false` or a list."
    )
    min_degree: NonNegativeInt = Field(
        default=0, description="For `classify-nodes`: a node with fewer edges learns no input for its id."
    )
    dropout: Fraction | None = Field(default=None, description="Share of inputs and hidden units dropped in training.")
    weights: Literal["full", "basis", "block", "diagonal"] | None = Field(
        default=None, description="For `rgcn`: each relation's matrix is `full`, `basis`, `block` or `diagonal`."
    )
    bases: PositiveInt | None = Field(
        default=None, description="For `rgcn`: how many bases (default: 30) or blocks (default: blocks of 4 by 4)."
    )
    edge_dropout: Fraction | None = Field(
        default=None, description="For `rgcn` and text: share of edges dropped in training."
    )
    decoder: Literal["rescal", "distmult", "cp", "transe", "hole", "complex"] | None = Field(
        default=None,
        description="For `complete`, on an encoder: `rescal`, `distmult`, `cp`, `transe`, `hole` or `complex`.",
    )
    hops: PositiveInt | None = Field(default=None, description="For `nbfnet`: the length of the longest path.")
    reach: PositiveInt | None = Field(
        default=None, description="For `nbfnet`: the most entities that a hop adds to a question's subgraph."
    )
    options: dict[str, Any] = Field(default={}, description="The model's own settings.")


class Samplers(Section):
    traverse: str | None = Field(default=None, description="`histories`, `edges`, `item-pairs` or a class.")
    neighbours: str | None = Field(default=None, description="`uniform`, `weighted`, `walks` or a class.")
    negatives: str | None = Field(default=None, description="`degree`, `uniform`, `in-batch` or a class.")
    temporal: bool = Field(default=False, description="In training, see no edge later than the one being predicted.")
    walks: Walks = Walks()


class Train(Section):
    workers: PositiveInt = Field(default=1, description="One trains in-process; more train under Ray.")
    device: Literal["auto", "cpu", "cuda"] = Field(
        default="auto", description="`cpu`, `cuda`, or `auto` for a GPU if there is one."
    )
    threads: PositiveInt | None = Field(
        default=None, description="Threads for each worker. Default: its share of cores."
    )
    precision: Literal["auto", "fp32", "bf16"] = Field(
        default="auto",
        description="Of products in training: `fp32`, `bf16`, or `auto` for bf16 where the hardware has it.",
    )
    epochs: PositiveInt | None = Field(default=None, description="The most passes over the training examples.")
    steps: PositiveInt | None = Field(default=None, description="Exactly so many steps, with no early stop or tuning.")
    batch_size: PositiveInt | None = Field(default=None, description="Examples in a step, over all workers.")
    learning_rate: PositiveFloat | None = Field(default=None, description="For the dense weights.")
    table_learning_rate: PositiveFloat | None = Field(default=None, description="For id and token tables.")
    weight_decay: NonNegativeFloat | Literal["auto"] | None = Field(
        default=None,
        description="L2 penalty on the dense weights and the rows that a step reads. "
        "`auto` suits it to the number of labels, or to the walks.",
    )
    warmup: Fraction | None = Field(default=None, description="Share of the steps over which learning rates rise.")
    patience: PositiveInt | None = Field(default=None, description="Validations without a gain before stopping.")
    loss: Literal["softmax", "margin", "logistic"] | None = Field(
        default=None, description="`softmax`, `margin` or `logistic`."
    )
    temperature: PositiveFloat | None = Field(default=None, description="Divides cosines in `softmax` and `logistic`.")
    margin: PositiveFloat = Field(default=0.2, description="By how much `margin` ranks an edge above a negative.")
    weak_margin: NonNegativeFloat = Field(
        default=0, description="If above 0, a second hinge ranks a node's heavier edges above its lighter ones."
    )
    negatives: PositiveInt | None = Field(default=None, description="Negatives that a step's examples share.")
    hard_negatives: NonNegativeInt | None = Field(
        default=None, description="Most hard negatives for an example; epoch n uses n - 1."
    )
    hard_ranks: tuple[NonNegativeInt, PositiveInt] = Field(
        default=(2000, 5000), description="The personalised PageRank ranks that hard negatives come from."
    )
    warm_start: bool = Field(default=False, description="Start from the weights of the live model, if there is one.")
    autoencoder: Literal["denoising", "variational"] | None = Field(
        default=None, description="For `complete`: `denoising`, or `variational` to draw entities from Gaussians."
    )
    penalty: NonNegativeFloat | None = Field(default=None, description="For `complete`: the weight of the N3 penalty.")
    relation_loss: NonNegativeFloat | None = Field(
        default=None, description="For `complete`: the weight of telling a fact's relation from its ends."
    )
    checkpoint_every: PositiveInt | None = Field(default=None, description="In steps. Default: once a minute.")


class GraphOptions(Section):
    partitions: Literal["auto"] | Annotated[int, Field(ge=1, le=1024)] = Field(
        default="auto", description="Parquet files for each node type's edges. It changes no result."
    )
    placement: Literal["auto", "replicated", "sharded"] = Field(
        default="auto",
        description="`replicated`: each machine maps the whole graph. `sharded`: Ray actors own its partitions. "
        "`auto` shards on a cluster of several hosts, if the graph is larger than `memory`.",
    )
    shards: Annotated[int, Field(ge=2, le=1024)] | None = Field(
        default=None, description="Actors that own partitions. Default: one for each host, and at least two."
    )
    memory: Annotated[ByteSize, Field(ge=1024)] | None = Field(
        default=None,
        description="What a process may hold of the data, such as `2GiB`; the rest is mapped from disk. "
        "Default: half the machine's.",
    )


class Text(Section):
    path: Source = Field(description="The training examples: CoNLL-U, IOB2 for `tag`, or a table for `entail`.")
    label: str | None = Field(default=None, description="The column, comment or attribute with the answers.")
    skip: str | None = Field(
        default=None, description="Leave out sentences with this comment, or pairs with this label."
    )
    max_length: PositiveInt = Field(default=256, description="A sentence with more words is an error.")
    features: list[Literal["form", "lemma", "upos", "xpos", "feats", "shape", "suffix"]] = Field(
        default=["form", "lemma", "upos", "xpos", "shape", "suffix"],
        description="What is learned of each word. `feats` may be added.",
    )
    encoder: str | None = Field(default=None, description="A BERT-family model or its folder. It is not trained.")
    encoder_layers: NonNegativeInt | None = Field(
        default=None, description="Its layers to use; 0 takes its input embeddings. Default: all."
    )
    layers: PositiveInt = Field(default=2, description="Graph layers.")
    sequence_layers: PositiveInt = Field(default=2, description="Layers of `bilstm` or `cnn`.")
    graphs: list[Name] = Field(
        default=["dependencies"],
        description="Over each sentence: `dependencies`, `enhanced`, `roles` or an attribute in MISC. `[]` for none.",
    )
    syntax: Source | None = Field(default=None, description="CoNLL-U with the parses of IOB2 sentences, by `sent_id`.")
    unparsed: Literal["error", "keep"] = Field(
        default="error", description="A sentence that `syntax` lacks is an `error`, or `keep` reads it with no graph."
    )
    negative: str = Field(default="no_relation", description="For `extract-relations`: the label that F1 leaves out.")
    vocabulary: PositiveInt = Field(default=30_000, description="For `translate`: the most target words.")
    beam: PositiveInt = Field(default=5, description="For `translate`: the width of the search.")
    premise: str = Field(default="premise", description="For `entail`: the column of premises.")
    hypothesis: str = Field(default="hypothesis", description="For `entail`: the column of hypotheses.")
    knowledge: str | None = Field(default=None, description="For `entail`: an output of `complete`, or its job file.")
    threshold: Annotated[float, Field(ge=0, le=1)] = Field(
        default=0.2, description="For `entail`: θ. A neighbour stays if its share of the highest PageRank is above it."
    )
    stop_words: list[str] | None = Field(
        default=None, description="For `entail`: words that are never linked. Default: 24 English ones."
    )
