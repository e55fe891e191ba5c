"""The app on a socket of this machine."""

import gc
import ipaddress
import socket
import sys

import uvicorn

from sage.core.errors import JobError
from sage.serving.app import create_app


def run_server(location: str, host: str, port: int, token: str | None) -> None:
    try:
        family, *_, address = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)[
            0
        ]
        if not (token or ipaddress.ip_address(address[0]).is_loopback):
            raise JobError(
                f"--host {host}: other machines could reach this address, so it needs a token. Set SAGE_TOKEN to a "
                "secret, which clients then send as `Authorization: Bearer SECRET`."
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise JobError(f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --host or --port.") from None
    with listener:
        app = create_app(location, token)
        sys.setswitchinterval(0.0005)  # a search that needs the interpreter back should not wait 5 ms for it
        gc.freeze()  # or a full collection would walk every imported module, with all requests waiting
        shown = f"[{address[0]}]" if family == socket.AF_INET6 else address[0]
        print(f"Serving {location} at http://{shown}:{listener.getsockname()[1]}/", file=sys.stderr, flush=True)
        config = uvicorn.Config(app, log_level="warning", access_log=False, server_header=False, proxy_headers=False)
        uvicorn.Server(config).run([listener])
