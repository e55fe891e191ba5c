"""`sage serve`."""

import os
from typing import Annotated

from typer import Option

from sage.cli.queries import Out


def serve(
    out: Out,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8000,
    host: Annotated[str, Option(metavar="ADDRESS", help="Any but loopback needs a token in SAGE_TOKEN.")] = "127.0.0.1",
) -> None:
    """Answer queries over HTTP, with a page at /. New versions are picked up as they are published."""
    from sage.api import find_own_modules
    from sage.serving.server import run_server

    find_own_modules()
    run_server(out, host, port, os.environ.get("SAGE_TOKEN") or None)
