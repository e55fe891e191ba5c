"""The HTTP app on Ray Serve: `serve run sage.cluster.serve:build output=URL`."""

import os
from typing import Any

from sage.core.errors import JobError


def build(arguments: dict[str, str]) -> Any:
    """Each replica follows the output by itself, and reads the token from its own environment."""
    from ray import serve

    if "output" not in arguments:
        raise JobError("Name the model to serve, with the argument output=URL.")

    def app() -> Any:
        from sage.serving.app import create_app

        if not (token := os.environ.get("SAGE_TOKEN")):  # a replica cannot tell where Serve's proxies listen
            raise JobError("On Ray Serve the app needs a token. Set SAGE_TOKEN for the cluster's workers.")
        return create_app(arguments["output"], token)

    # Serve's default of five requests at once would leave little to batch.
    return serve.deployment(serve.ingress(app)(type("Sage", (), {})), name="sage", max_ongoing_requests=256).bind()
