"""What every request passes through: who may ask, how much they may send, and the metrics."""

import hmac
import ipaddress
import time
from typing import Any
from urllib.parse import urlsplit

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sage.serving.schemas import MOST_BYTES

_OPEN = {"/", "/page.js", "/page.css", "/health"}  # these hold nothing of the model's
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_TOO_LARGE = f"The body is larger than {MOST_BYTES >> 20} MiB. Divide the request."


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("sage_requests", "Requests answered.", ["route", "status"], registry=registry)
        self.seconds = Histogram(
            "sage_request_seconds", "Time to answer.", ["route"], buckets=_SECONDS, registry=registry
        )
        self.batches = Histogram(
            "sage_batch_size", "Requests answered together.", buckets=(1, 2, 4, 8, 16, 32, 64, 128), registry=registry
        )
        self.version = Gauge("sage_model_version", "The version being served.", registry=registry)


def _names_loopback(host: bytes) -> bool:
    try:
        name = urlsplit(f"//{host.decode('latin-1')}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, metrics: Metrics) -> None:
        self._app, self._metrics, self._token = app, metrics, token and token.encode()
        self._last_host = b"localhost"

    def _refusal(self, path: str, headers: dict[bytes, bytes]) -> tuple[int, str] | None:
        if self._token:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if path not in _OPEN and not (scheme.lower() == b"bearer" and hmac.compare_digest(given, self._token)):
                return 401, "Send the server's token as `Authorization: Bearer TOKEN`."
        elif (host := headers.get(b"host", b"localhost")) != self._last_host:
            # Or any web page could reach this server through its visitor's browser, by pointing its own name here.
            if not _names_loopback(host):
                return 421, "Without a token, this server answers only as localhost. Set SAGE_TOKEN to use other names."
            self._last_host = host
        return (413, _TOO_LARGE) if int(headers.get(b"content-length", 0)) > MOST_BYTES else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, received = time.perf_counter(), 500, 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > MOST_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def noted(message: Any) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            path = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
            if refusal := self._refusal(path, dict(scope["headers"])):
                headers = {"WWW-Authenticate": "Bearer"} if refusal[0] == 401 else None
                await JSONResponse({"detail": refusal[1]}, refusal[0], headers)(scope, receive, noted)
            else:
                await self._app(scope, counted, noted)
        finally:
            route = scope.get("shortcut") or getattr(scope.get("route"), "path", "other")
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - started)
