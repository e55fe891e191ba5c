"""The routes."""

import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from importlib.resources import files
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import to_json

from sage import __version__
from sage.core.errors import SageError, StoreError, UnknownId
from sage.core.threads import available_cores, enter_worker, serial_blas
from sage.query.model import Model
from sage.serving import answers
from sage.serving.batching import Batcher
from sage.serving.browsing import Browser
from sage.serving.following import Follower
from sage.serving.guard import Guard, Metrics
from sage.serving.schemas import MOST_QUERIES, Embed, Embedding, Recommend, RecommendQuery, Result, Similar
from sage.serving.shortcut import Shortcut

_PAGE = {
    "/": ("page.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_POLICY = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def _json(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(content), status, headers, "application/json")


class Service:
    """Answers on worker threads, from whichever version is live when a batch starts."""

    def __init__(self, location: str) -> None:
        self.follower, self.metrics = Follower(location), Metrics()
        self._threads = ThreadPoolExecutor(max(4, available_cores()), "sage-query", enter_worker)
        self._batcher = Batcher(self._threads, self.metrics.batches.observe)
        self.metrics.version.set_function(lambda: self.follower.model.version)

    @asynccontextmanager
    async def running(self, app: FastAPI) -> AsyncIterator[None]:
        threading.Thread(target=self.follower.follow, name="sage-follow", daemon=True).start()
        with serial_blas(), self._threads:
            yield
        self.follower.stop()

    def _refusal(self, error: SageError) -> Response:
        status = 404 if isinstance(error, UnknownId) else 503 if isinstance(error, StoreError) else 400
        return _json({"detail": str(error).replace(self.follower.location, "The model")}, status)

    async def batched(self, kind: Any, question: Any, answer: Callable[[Model, list[Any]], list[Any]]) -> Response:
        def answer_all(questions: list[Any]) -> list[Any]:
            results = answer(model := self.follower.model, questions)
            # An erasure deletes the old version's files at once.
            if any(isinstance(it, StoreError) for it in results) and self.follower.refresh() is not model:
                return answer_all(questions)
            headers = {"Sage-Version": str(model.version)}
            return [self._refusal(it) if isinstance(it, SageError) else _json(it, headers=headers) for it in results]

        response: Response = await self._batcher.ask(kind, question, answer_all)
        return response

    async def alone(self, answer: Callable[[Model], Any]) -> Response:
        return await self.batched(
            object(), None, lambda model, one: answers.each_or_all(one, lambda _: [answer(model)])
        )

    async def ranked(self, request: Similar | RecommendQuery) -> Response:
        options, histories = answers.options_of(request), getattr(request, "histories", None)
        question: list[Any]
        if isinstance(request, Similar):
            route, question, answer = "similar", request.id, answers.similar
        elif request.users is not None:
            route, question, answer = "for", request.users, answers.for_users
        elif isinstance(histories, dict) or (histories and isinstance(histories[0], dict)):
            return await self.alone(partial(answers.for_edges, request=request))
        else:
            route, answer = "histories", answers.for_histories
            question = [request.history] if histories is None else histories
        # A large request gains nothing from company, and would hold it up.
        kind = (route, repr(options)) if len(question) * request.k <= MOST_QUERIES else object()
        return await self.batched(kind, question, partial(answer, options=options))


def _add_queries(app: FastAPI, service: Service) -> None:
    @app.get("/similar", response_model=list[Result])
    async def similar(request: Annotated[Similar, Query()]) -> Response:
        """The nearest nodes by cosine."""
        return await service.ranked(request)

    @app.post("/similar", response_model=list[Result])
    async def similar_in_bulk(request: Similar) -> Response:
        return await service.ranked(request)

    @app.get("/recommend", response_model=list[Result])
    async def recommend(request: Annotated[RecommendQuery, Query()]) -> Response:
        """For known users, or for one history."""
        return await service.ranked(request)

    @app.post("/recommend", response_model=list[Result])
    async def recommend_in_bulk(request: Recommend) -> Response:
        """For known users, or for histories."""
        return await service.ranked(request)

    @app.post("/embed", response_model=dict[str, list[Embedding]])
    async def embed(request: Embed) -> Response:
        """Vectors, by node type, for the nodes that these rows name. Nothing is stored."""
        return await service.alone(partial(answers.embeddings, request=request))


def _add_browsing(app: FastAPI, service: Service) -> None:
    browser = Browser()

    @app.get("/info")
    async def info() -> Response:
        """As `sage info --json`, with what the page needs in `page`."""
        return await service.alone(lambda model: model.info() | {"page": browser.about(model)})

    @app.get("/search")
    async def search(
        q: Annotated[str, Query(max_length=200)] = "", k: Annotated[int, Query(ge=1, le=100)] = 20
    ) -> Response:
        """Items whose title has all these words, or whose id this is; the most connected first."""
        return await service.alone(lambda model: browser.search(model, q, k))

    @app.get("/items")
    async def items(id: Annotated[list[str], Query(max_length=MOST_QUERIES)]) -> Response:
        """The kept columns of some items."""
        return await service.alone(lambda model: browser.items(model, id))

    @app.get("/history")
    async def history(user: Annotated[str, Query(alias="for")]) -> Response:
        """A known user's latest items."""
        return await service.alone(lambda model: browser.history(model, user))

    @app.get("/map")
    async def layout() -> Response:
        """The most connected items, with `x` and `y` from t-SNE of their vectors."""
        return await service.batched(
            "map",
            None,
            lambda model, askers: answers.each_or_all(askers, lambda some: [browser.map(model)] * len(some)),
        )

    for path, (name, kind) in _PAGE.items():
        content = (files("sage.serving") / "static" / name).read_bytes()
        app.add_route(
            path, partial(lambda *page: Response(page[0], headers=_POLICY, media_type=page[1]), content, kind)
        )


def _add_operations(app: FastAPI, service: Service) -> None:
    @app.get("/health")
    async def health() -> Response:
        """`stale` is true while a newer version cannot be loaded."""
        return _json(
            {"status": "ok", "version": service.follower.model.version, "stale": bool(service.follower.problem)}
        )

    @app.get("/metrics")
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(RequestValidationError)
    async def refuse_form(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:2] or first["loc"]))
        return _json({"detail": f"{place}: {first['msg'].removeprefix('Value error, ')}."}, 422)


def create_app(location: str, token: str | None = None) -> FastAPI:
    """With no token it answers only requests that are addressed to loopback."""
    service = Service(location)
    # FastAPI's own documentation pages load scripts from elsewhere.
    app = FastAPI(title="Sage", version=__version__, lifespan=service.running, docs_url=None, redoc_url=None)
    for add in (_add_queries, _add_browsing, _add_operations):
        add(app, service)
    app.add_middleware(Shortcut, forms={"/similar": Similar, "/recommend": RecommendQuery}, answer=service.ranked)
    app.add_middleware(Guard, token=token, metrics=service.metrics)
    return app
