"""What a command's process can leave out, so that it starts sooner."""

import atexit
import gc
import sys
from typing import Any


def collect_less() -> None:
    """Imports make many objects that live to the end. Searching those for cycles is much of a short command."""
    gc.set_threshold(2000, 10, 100)
    atexit.register(gc.freeze)


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *_: Any) -> None:
        if name == "pandas":
            raise ImportError(name)


def spare_pandas() -> None:
    """pyarrow loads pandas with its first array, to see if it was given a Series. It asks once, so it is told no."""
    import pyarrow as pa

    sys.meta_path.insert(0, _NoPandas)
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(_NoPandas)
