"""What requests may hold, and their limits. No field names a file: a client sends rows, never paths."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr, model_validator

MOST_K, MOST_QUERIES, MOST_RESULTS, MOST_LISTED, MOST_BYTES = 1000, 1000, 100_000, 50_000, 4 << 20
Id = StrictInt | StrictStr
Listed = Annotated[list[Id], Field(max_length=MOST_LISTED)]
Rows = Annotated[list[dict[str, Any]], Field(max_length=MOST_LISTED)]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid")

    k: int = Field(10, ge=1, le=MOST_K, description="Results for each query.")
    where: str | None = Field(None, max_length=2000, description="A SQL condition on the kept columns.")
    exclude: Listed | None = Field(None, description="Never return these ids.")
    only: Listed | None = Field(None, description="Return only these ids.")
    exact: bool = Field(False, description="Search without the index.")
    rerank: bool = Field(True, description="If false, rank by the vectors alone.")

    def check_size(self, queries: int) -> None:
        if queries > MOST_QUERIES or queries * self.k > MOST_RESULTS:
            raise ValueError(f"ask up to {MOST_QUERIES:,} queries and for up to {MOST_RESULTS:,} results at once")


class Similar(Options):
    id: Listed = Field(min_length=1, description="The nodes to find neighbours of.")
    type: str | None = Field(None, description="Their type, if not the items'.")

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        self.check_size(len(self.id))
        return self


class RecommendQuery(Options):
    users: Listed | None = Field(None, alias="for", description="Known users.")
    history: Listed | None = Field(None, description="The items of one user never seen.")
    exclude_seen: bool | None = Field(None, description="Default: as the job says.")
    reasons: bool = Field(False, description="Name the items of the history that led to each result.")

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        ways = [it for it in (self.users, self.history, getattr(self, "histories", None)) if it is not None]
        if len(ways) != 1:
            raise ValueError("say whom to recommend for, in one way: `for`, `history` or, in a POST, `histories`")
        self.check_size(self.queries)
        return self

    @property
    def queries(self) -> int:
        return len(self.users) if self.users else 1


class Recommend(RecommendQuery):
    histories: list[Listed] | Rows | dict[str, Rows] | None = Field(
        None, description="Lists of item ids; or rows with the job's edge columns, if need be by relation."
    )

    @property
    def queries(self) -> int:
        """Rows are counted once they are read."""
        listed = isinstance(self.histories, list) and self.histories and isinstance(self.histories[0], list)
        return len(self.histories or ()) if listed else super().queries


class Embed(BaseModel):
    model_config = ConfigDict(extra="forbid")

    edges: Rows | dict[str, Rows] | None = Field(None, description="Rows with the job's columns, or these by relation.")
    nodes: dict[str, Rows] | None = Field(None, description="Rows by node type.")
    space: Literal["similar", "query", "candidate"] = "similar"


class Result(BaseModel):
    """The kept columns follow."""

    model_config = ConfigDict(extra="allow")

    query: Id
    rank: int
    id: Id
    score: float
    reasons: list[Id] | None = None


class Embedding(BaseModel):
    id: Id
    embedding: list[float]
