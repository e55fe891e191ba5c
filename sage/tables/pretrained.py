"""Text as vectors from a pretrained encoder."""

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sage.core.errors import JobError, MissingLibrary


def encoded_column(column: str) -> str:
    return f"_encoded_{column}"


@cache
def _encoder(name: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise MissingLibrary(f"The text encoder {name!r} needs the extra sage-graph[text]. Install it.") from None
    try:
        return SentenceTransformer(name)
    except (OSError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise JobError(f"encoder {name!r}: {reason} Name a sentence-transformers model or a folder.") from None


def encode_text(text: pa.Array, encoder: str) -> pa.Array:
    """Unit vectors; null where the text is."""
    distinct = pc.dictionary_encode(text.cast(pa.large_string()))
    if not len(distinct.dictionary):
        return pa.nulls(len(text), pa.large_list(pa.float32()))
    vectors = _encoder(encoder).encode(distinct.dictionary.to_pylist(), normalize_embeddings=True)
    lists = pa.FixedSizeListArray.from_arrays(np.asarray(vectors, np.float32).ravel(), vectors.shape[1])
    return lists.cast(pa.large_list(pa.float32())).take(distinct.indices)
