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
            f"to_dgl() and from_dgl() need DGL ({error}). Install dgl==1.1.3, which needs Python 3.11."
        ) from None
    return dgl
