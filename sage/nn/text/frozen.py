"""Word vectors from a pretrained BERT-family encoder that is not trained further, and their cache."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock

from sage.core.errors import JobError, needing
from sage.core.files import checksum, fingerprint, replacing, user_cache
from sage.core.ragged import offsets_of
from sage.core.texts import similar_batches
from sage.core.threads import ranges
from sage.nn.compute import precision, product_type

Text = Sequence[Sequence[str]]  # the words of one sentence, or of two that are encoded together
Lookup = Callable[[np.ndarray], np.ndarray]  # from the numbers of some texts to a row for each of their words
_TEXTS_A_FILE = 1024
_PIECES_A_BATCH = 1024


class FrozenEncoder:
    """A word's vector is the mean of its pieces' after so many layers, or of their input embeddings after none.

    Words beyond the model's window get zeros.
    """

    def __init__(self, name: str, layers: int | None) -> None:
        self.name, self.layers = name, layers
        with needing("text", f"The encoder {name!r}"):
            import transformers
        self._library = transformers
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._config = self._load(transformers.AutoConfig)
        self.width, depth = int(self._config.hidden_size), self._config.num_hidden_layers
        if (layers or 0) > depth:
            raise JobError(f"text.encoder_layers is {layers}, but {name} has {depth} layers. Lower it.")
        self._config.num_hidden_layers = depth if layers is None else max(layers, 1)

    def _load(self, kind: Any, **options: Any) -> Any:
        try:
            return kind.from_pretrained(self.name, **options)
        except (OSError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise JobError(f"text.encoder {self.name!r}: {reason} Name a BERT-family model or its folder.") from None

    @cached_property
    def identity(self) -> str:
        """Changes with the weights."""
        if Path(self.name).is_dir():
            return fingerprint([checksum(it) for it in sorted(Path(self.name).iterdir()) if it.is_file()], self.layers)
        revision = Path(str(self._library.utils.cached_file(self.name, "config.json"))).parent.name
        return fingerprint(self.name, revision, self.layers)

    @cached_property
    def _tokeniser(self) -> Any:
        return self._load(self._library.AutoTokenizer, add_prefix_space=True)

    @cached_property
    def _model(self) -> Any:
        return self._load(self._library.AutoModel, config=self._config, use_safetensors=True).eval()

    def _pieces(self, texts: Sequence[Text], **options: Any) -> Any:
        sides = [[list(words) for words in side] for side in zip(*texts, strict=True)]
        window = min(self._tokeniser.model_max_length, self._config.max_position_embeddings)
        return self._tokeniser(*sides, is_split_into_words=True, truncation=True, max_length=window, **options)

    def _encode_batch(self, texts: list[Text], device: torch.device) -> list[np.ndarray]:
        pieces = self._pieces(texts, padding=True, return_tensors="pt").to(device)
        with precision("auto" if self.layers != 0 else "fp32", device):
            model = self._model.to(device, product_type())
        states = model.get_input_embeddings()(pieces["input_ids"]) if self.layers == 0 else model(**pieces)[0]
        found = []
        for row, (text, vectors) in enumerate(zip(texts, states.float().cpu().numpy(), strict=True)):
            starts = [0, len(text[0])]
            owners = zip(pieces.word_ids(row), pieces.sequence_ids(row), strict=True)
            words = np.array([-1 if word is None else starts[side] + word for word, side in owners])
            shares = (np.arange(sum(map(len, text)))[:, None] == words).astype(np.float32)
            found.append((shares @ vectors / shares.sum(1, keepdims=True).clip(1)).astype(np.float16))
        return found

    @torch.no_grad()
    def encode(self, texts: Sequence[Text], device: torch.device) -> np.ndarray:
        """(all words, width), in float16."""
        found: dict[int, np.ndarray] = {}
        sizes = np.array(list(map(len, self._pieces(texts)["input_ids"])))  # one word, such as a URL, may be hundreds
        for rows in similar_batches(sizes, _PIECES_A_BATCH):
            found |= zip(rows, self._encode_batch([texts[row] for row in rows], device), strict=True)
        return np.concatenate([found[row] for row in range(len(texts))])

    def _cached(self, texts: Sequence[Text], device: torch.device, keep: bool) -> np.ndarray:
        path = user_cache() / "encodings" / self.identity / f"{fingerprint(texts)}.npy"
        if not path.exists():
            if not keep:
                return self.encode(texts, device)
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):  # workers on one machine do not repeat each other's work
                if not path.exists():
                    with replacing(path) as temporary:
                        np.save(temporary, self.encode(texts, device), allow_pickle=False)
        return np.asarray(np.load(path, mmap_mode="r"))

    def lookup(
        self, texts: Sequence[Text], device: torch.device, keep: bool, told: Callable[[int, int], None] | None = None
    ) -> Lookup:
        """What is in the cache is used, and what is not is added if it is to `keep`. `told` gets (done, total)."""
        offsets = offsets_of(np.array([sum(map(len, text)) for text in texts], np.int64))
        if self.layers == 0:
            numbers: dict[str, int] = {}
            words = np.array([numbers.setdefault(word, len(numbers)) for text in texts for word in chain(*text)])
            table = self.encode([[[word]] for word in numbers] or [[["."]]], device)
            return lambda rows: table[np.concatenate([words[offsets[row] : offsets[row + 1]] for row in rows])]
        files = []
        for start, stop in ranges(len(texts), _TEXTS_A_FILE):
            files.append(self._cached(texts[start:stop], device, keep))
            if told:
                told(stop, len(texts))

        def of_text(row: int) -> np.ndarray:
            first = offsets[row - row % _TEXTS_A_FILE]
            return files[row // _TEXTS_A_FILE][offsets[row] - first : offsets[row + 1] - first]

        return lambda rows: np.concatenate([of_text(row) for row in rows])


@cache
def frozen_encoder(name: str, layers: int | None) -> FrozenEncoder:
    return FrozenEncoder(name, layers)
