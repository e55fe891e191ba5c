"""DGL, if it is installed."""

import os
from typing import Any

from sage.core.errors import MissingLibrary


def load_dgl() -> Any:
    os.environ.setdefault("DGLBACKEND", "pytorch")
    try:
        import dgl
    except (ImportError, OSError) as error:
        raise MissingLibrary(
            f"to_dgl() and from_dgl() need DGL ({error}). Its last wheel is for Python 3.11, but runs here too: "
            "uv pip install --no-deps --python-version 3.11 dgl==1.1.3 tqdm"
        ) from None
    return dgl
