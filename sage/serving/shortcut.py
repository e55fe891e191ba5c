"""Well-formed GET queries skip FastAPI's routing and dependencies, which cost more than a search does.

Any other request goes on to the routes, which also describe these queries in OpenAPI and word their refusals.
"""

from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qs

from fastapi import Response
from pydantic import BaseModel
from starlette.types import ASGIApp, Receive, Scope, Send

_REPEATABLE = {"id", "for", "history", "exclude", "only"}


class Shortcut:
    def __init__(
        self, app: ASGIApp, forms: dict[str, type[BaseModel]], answer: Callable[[Any], Awaitable[Response]]
    ) -> None:
        self._app, self._forms, self._answer = app, forms, answer

    def _request(self, scope: Scope) -> BaseModel | None:
        if scope.get("method") != "GET" or scope["path"] not in self._forms:
            return None
        try:
            given = parse_qs(scope["query_string"].decode("ascii"), keep_blank_values=True)
            return self._forms[scope["path"]].model_validate(
                {key: it if key in _REPEATABLE else it[-1] for key, it in given.items()}
            )
        except ValueError:
            return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (request := self._request(scope)) is None:
            return await self._app(scope, receive, send)
        scope["shortcut"] = scope["path"]
        await (await self._answer(request))(scope, receive, send)
