"""A whole job: its sections, what follows from them, and whether they agree."""

from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from sage.core.errors import JobError, suggest
from sage.core.sections import (
    Edges,
    GraphOptions,
    ModelOptions,
    Name,
    Nodes,
    Samplers,
    Section,
    Split,
    Text,
    Train,
    as_source,
)

TextTask = Literal["entail", "label-roles", "tag", "extract-relations", "translate"]


class Job(Section):
    """Everything that `sage run` needs."""

    task: Literal["recommend", "embed", "classify-nodes", "classify-graphs", "complete", TextTask] = Field(
        default="recommend", description="What to learn: see [Choosing a model](choosing.md)."
    )
    output: Annotated[str, BeforeValidator(as_source)] | None = Field(default=None, description="A folder or URL.")
    seed: int = Field(default=0, description="The same data, job and seed give the same result.")
    nodes: dict[Name, Nodes] = Field(default={})
    edges: dict[Name, Edges] = Field(default={})
    text: Text | None = Field(default=None, description="What a task on text reads, in place of nodes and edges.")
    predict: str | None = Field(default=None, description="The relation to predict. Default: the first.")
    exclude_seen: bool = Field(default=True, description="Never recommend what a user already has.")
    split: Split | None = None
    model: Annotated[
        ModelOptions, BeforeValidator(lambda value: {"name": value} if isinstance(value, str) else value)
    ] = ModelOptions()
    samplers: Samplers = Samplers()
    train: Train = Train()
    graph: GraphOptions = GraphOptions()
    index: str = Field(default="auto", description="`auto`, `none` or a FAISS factory string.")

    @property
    def predicted(self) -> str:
        return self.predict or next(iter(self.edges))

    @property
    def classifies(self) -> bool:
        return self.task in ("classify-nodes", "classify-graphs")

    @property
    def predicts_links(self) -> bool:
        return not (self.classifies or self.text)

    @property
    def folds(self) -> int:
        return (self.split and self.split.folds) or 0

    @property
    def memberships(self) -> list[str]:
        """The relations that say which graph a node is in."""
        pooled = self.task == "classify-graphs"
        return [name for name, edges in self.edges.items() if pooled and edges.target.type == self.candidate_type]

    @property
    def node_types(self) -> list[str]:
        ends = [end.type for edges in self.edges.values() for end in (edges.source, edges.target)]
        return list(dict.fromkeys([*ends, *self.nodes]))

    @property
    def query_type(self) -> str:
        return self.edges[self.predicted].source.type if self.predicts_links else self.candidate_type

    @property
    def candidate_type(self) -> str:
        """The type that is recommended, or classified."""
        if self.text:
            raise JobError(f"The task {self.task} has no nodes with ids or vectors. Use `sage run` and `sage predict`.")
        if self.predicts_links:
            return self.edges[self.predicted].target.type
        return next(name for name, nodes in self.nodes.items() if nodes.label)

    @property
    def own_classes(self) -> list[str]:
        names = [self.model.name, self.samplers.traverse, self.samplers.neighbours, self.samplers.negatives]
        return [name for name in names if name and ":" in name]

    def lists_sources(self, relation: str) -> bool:
        """Whether an edge is also listed at its source: for messages, or to find what that has seen."""
        return not self.edges[relation].directed or (self.predicts_links and relation == self.predicted)

    def id_column(self, node_type: str) -> str:
        if node_type in self.nodes:
            return self.nodes[node_type].id
        ends = (end for edges in self.edges.values() for end in (edges.source, edges.target))
        return next(end.column for end in ends if end.type == node_type)

    @property
    def holdout(self) -> Split:
        """The split with its defaults filled in."""
        split = self.split or Split()
        labelled = self.classifies and self.nodes[self.candidate_type].split
        if labelled or split.folds:
            return Split(by="random", valid=0, test=0)
        timed = self.predicts_links and self.edges[self.predicted].time
        test = split.test if split.test is not None else 0.1 if isinstance(split.valid, float | None) else 0.0
        carved = 0.0 if self.train.steps else 0.05 if isinstance(test, float) and test else 0.1
        valid = carved if split.valid is None else split.valid
        return Split(by=split.by or ("time" if timed else "random"), valid=valid, test=test, context=split.context)

    def _check_memberships(self) -> None:
        graphs = self.candidate_type
        inner = self.edges.keys() - set(self.memberships)
        if not inner or any(edges.source.type == graphs for edges in self.edges.values()):
            raise ValueError(
                f"classify-graphs needs a relation among the nodes, and one whose target is {graphs!r} to say which "
                f"graph each node is in; no relation may have {graphs!r} as its source"
            )
        for name in self.memberships:  # a graph sends its nodes no messages
            self.edges[name] = self.edges[name].model_copy(update={"directed": True})

    def _check_text(self) -> None:
        if self.task not in get_args(TextTask):
            raise ValueError(f"text: the task {self.task} reads edges. {suggest(self.task, get_args(TextTask))}")
        if self.text is None:
            raise ValueError(f"the task {self.task} needs its examples. Add `text: {{path: FILE}}`")
        if self.edges or self.nodes or self.folds or self.holdout.by == "time" or self.graph.placement == "sharded":
            raise ValueError(
                f"the task {self.task} takes no nodes, edges, folds, split by time or sharded graph. Remove them"
            )
        if sum(part for part in (self.holdout.valid, self.holdout.test) if isinstance(part, float)) >= 1:
            raise ValueError("split: valid and test leave nothing to train on; lower them")
        if self.task == "label-roles" and "roles" in self.text.graphs:
            raise ValueError("text.graphs: remove `roles`, which is what label-roles predicts")
        if self.train.warm_start or self.holdout.context is not None:
            raise ValueError(f"the task {self.task} takes no train.warm_start or split.context. Remove it")
        if self.text.knowledge and self.task != "entail":
            raise ValueError("text.knowledge is for the task entail. Remove it")
        if not (self.text.features or self.text.encoder or self.model.name == "bert"):
            raise ValueError("text: the model would have no input. Name features or an encoder")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.text or self.task in get_args(TextTask):
            self._check_text()
            return self
        if not self.edges:
            raise ValueError("edges: this key is required. Add it")
        if self.predicted not in self.edges:
            raise ValueError(f"predict: no relation {self.predicted!r}. {suggest(self.predicted, self.edges)}")
        linked = list({end.type: 0 for edges in self.edges.values() for end in (edges.source, edges.target)})
        for name in [*self.nodes, *(self.model.ids if isinstance(self.model.ids, list) else [])]:
            if name not in linked:
                raise ValueError(f"no relation has the node type {name!r}. {suggest(name, linked)}")
        for name, nodes in self.nodes.items():
            if taken := {"query", "rank", "id", "score"}.intersection(nodes.keep) - {nodes.id}:
                raise ValueError(f"nodes.{name}.keep: results have their own {taken.pop()!r}; rename the column")
            if taken := {"_id", "_index"}.intersection(nodes.columns):
                raise ValueError(f"nodes.{name}: the store has its own column {taken.pop()!r}; rename yours")
            if nodes.label in nodes.features:
                raise ValueError(f"nodes.{name}.features: remove {nodes.label!r}, which is the label")
        for name, edges in self.edges.items():
            if edges.source.column == edges.target.column:
                raise ValueError(f"edges.{name}: source and target are both {edges.source.column!r}; name two columns")
            if edges.window and not edges.time:
                raise ValueError(f"edges.{name}.window needs `time` on that relation")
            if edges.relation in (edges.source.column, edges.target.column):
                raise ValueError(
                    f"edges.{name}.relation: {edges.relation!r} is an end of the edge; name a third column"
                )
        if not self.predicts_links and sum(bool(nodes.label) for nodes in self.nodes.values()) != 1:
            raise ValueError(f"{self.task} needs `label: COLUMN` on exactly one node type")
        if self.split and self.split.folds and (not self.classifies or self.split.valid or self.split.test):
            raise ValueError("split.folds is for classifying, and takes the place of valid and test; remove one")
        if self.task == "classify-graphs":
            self._check_memberships()
        if self.holdout.context is not None and (self.task != "complete" or isinstance(self.holdout.test, float)):
            raise ValueError("split.context needs task complete, and a file as split.test")
        parts = [self.holdout.valid, self.holdout.test]
        if sum(part for part in parts if isinstance(part, float)) >= 1:
            raise ValueError("split: valid and test leave nothing to train on; lower them")
        if not self.predicts_links and not all(isinstance(part, float) for part in parts):
            raise ValueError(f"split: {self.task} takes fractions here, or a `split` column on its nodes")
        timed = self.predicts_links and self.edges[self.predicted].time
        if (self.holdout.by == "time" or self.samplers.temporal) and not timed:
            raise ValueError("`split.by: time` and `samplers.temporal` need `time` on a predicted relation")
        return self
