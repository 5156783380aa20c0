"""Text encoders from sentence-transformers, which the ``text`` extra installs."""

import hashlib
import json
import logging
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from kgrec_dpao.data.datasets.folder import data_folder
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.features.dense import unit_rows
from kgrec_dpao.machine import find_device
from kgrec_dpao.progress import progress_bar
from kgrec_dpao.storage import json_array

logger = logging.getLogger(__name__)
DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_REVISIONS = {DEFAULT_MODEL: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"}
CACHE_FILE = "text-cache.sqlite"
_FIRST_SAFE_VERSION = 6  # earlier ones run the code in a local folder, whatever they are told
_PROBE = "A red kettle that holds two litres."
_TEXTS_PER_STEP = 256
_SPARE_TOKENS = 8  # for the model's own marks, and for a word that is cut in two
_device = ContextVar("device", default="cpu")


@contextmanager
def encoding_on(device: str) -> Iterator[None]:
    """Run pretrained models on ``device`` inside the block."""
    token = _device.set(device)
    try:
        yield
    finally:
        _device.reset(token)


@dataclass(frozen=True, eq=False)
class SentenceEncoder:
    """A pretrained model, by its name or folder. A graph stores that name, and not the weights."""

    name: str
    probe: np.ndarray  # its vector for a fixed sentence, which tells whether the model has changed

    @classmethod
    def named(cls, name: str) -> Self:
        folder = Path(name).expanduser()
        name = DEFAULT_MODEL if name == "sentence-transformers" else name
        name = str(folder.resolve()) if folder.is_dir() else name
        return cls(name, _embed(name, [_PROBE])[0])

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """A unit vector for each text, or zeros for an empty one. Vectors are cached on disk."""
        if not any(texts):
            return np.zeros((len(texts), len(self.probe)), dtype=np.float32)
        probe = _embed(self.name, [_PROBE])[0]
        if probe.shape != self.probe.shape or probe @ self.probe < 0.9999:
            raise DataError(
                f"The text model {self.name} has changed since the graph was built; restore it, "
                "or build the graph again."
            )
        path = data_folder() / CACHE_FILE
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            return self._encode_through(path, texts)
        except (OSError, sqlite3.Error) as error:
            logger.warning("The cache %s cannot be used (%s), so none is.", path, error)
            return self._encode_through(":memory:", texts)

    def _encode_through(self, cache: Path | str, texts: Sequence[str]) -> np.ndarray:
        model = hashlib.sha256(self.name.encode() + self.probe.round(3).tobytes()).digest()
        keys = [hashlib.sha256(model + b"whole:" + text.encode()).digest() for text in texts]
        with closing(sqlite3.connect(cache, timeout=60)) as database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)"
            )

            def stored(key: bytes) -> Any:
                query = "SELECT vector FROM vectors WHERE key = ?"
                return database.execute(query, (key,)).fetchone()

            # Texts of like length share a batch, so little time goes into padding.
            distinct = dict(zip(keys, texts, strict=True))
            missing = sorted((k for k in distinct if not stored(k)), key=lambda k: len(distinct[k]))
            with progress_bar("Encoding text", len(missing), unit="text") as bar:
                for start in range(0, len(missing), _TEXTS_PER_STEP):
                    step = missing[start : start + _TEXTS_PER_STEP]
                    vectors = _embed(self.name, [distinct[key] for key in step])
                    with database:  # committed, so an interrupted build goes on from here
                        rows = zip(step, map(np.ndarray.tobytes, vectors), strict=True)
                        database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
                    bar.update(len(step))
            vectors = np.empty((len(keys), len(self.probe)), dtype=np.float32)
            for row, key in enumerate(keys):
                vectors[row] = np.frombuffer(stored(key)[0], dtype="<f4") if texts[row] else 0
        return vectors

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"model": json_array(self.name), "probe": self.probe}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(json.loads(arrays["model"].tobytes()), arrays["probe"])


def _embed(name: str, texts: list[str]) -> np.ndarray:
    """A model cuts off a long text, so that gets the mean of its passages, weighted by length."""
    model = _load(name, str(find_device(_device.get())))
    by_text = [_passages(model, text) for text in texts]
    passages = [passage for own in by_text for passage in own]
    vectors = unit_rows(np.asarray(model.encode(passages, show_progress_bar=False), dtype="<f4"))
    vectors *= np.array([len(passage) or 1 for passage in passages], dtype="<f4")[:, None]
    return unit_rows(np.add.reduceat(vectors, np.cumsum([0, *map(len, by_text[:-1])])))


def _passages(model: Any, text: str) -> list[str]:
    most = (model.max_seq_length or np.inf) - _SPARE_TOKENS
    if len(text) <= most:
        return [text]
    spans = model.tokenizer(
        text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
    )["offset_mapping"]
    cuts = [0, *(start for start, _ in spans[most::most]), len(text)]
    return [text[start:end] for start, end in pairwise(cuts)]


@lru_cache(maxsize=1)
def _load(name: str, device: str) -> Any:
    needs = f"The text encoder {name} needs sentence-transformers {_FIRST_SAFE_VERSION} or later"
    remedy = "pip install '.[text]' in the checkout. The default encoder, tfidf, needs nothing."
    try:
        import sentence_transformers
    except ImportError as error:
        raise UsageError(f"{needs}: {remedy}") from error
    if int(sentence_transformers.__version__.partition(".")[0]) < _FIRST_SAFE_VERSION:
        raise UsageError(f"{needs}: {remedy}")
    try:
        return sentence_transformers.SentenceTransformer(
            name, device=device, revision=_REVISIONS.get(name), trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        raise DataError(
            f"Cannot load the text model {name} ({str(error).partition(chr(10))[0][:200]}). Give "
            "the name or the folder of a sentence-transformers model that needs no code of its own."
        ) from error
