"""Who is to be kept out of a graph, and what the data folder notes for each graph's name.

Each graph, and so each run, carries its list. The data folder has one more for the name, which
outlasts a rebuild and reaches the runs that were made before. Whatever is saved merges them.
"""

import hashlib
import json
import re
import secrets
import time
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from kgrec_dpao.data.datasets.folder import data_folder, dataset_name, is_dataset_name
from kgrec_dpao.errors import DataError
from kgrec_dpao.storage import read_json, staged, write_json
from kgrec_dpao.storage.locks import holding

_FORMAT_VERSION = 1
_AS_FLOAT = re.compile(r"^(-?\d+)\.0+$")  # as an export with gaps writes a whole number
_Decision = tuple[int, bool]  # when it was made, and whether the user is to be kept out


@dataclass(frozen=True)
class Forgotten:
    """Keyed hashes of ids. Of two decisions on one user, the later holds, in whichever list."""

    decisions: Mapping[str, Mapping[str, _Decision]] = field(default_factory=dict)  # by key, hash

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return cls(
            {
                key: {digest: (int(when), bool(is_out)) for digest, (when, is_out) in made.items()}
                for key, made in content.items()
            }
        )

    def __or__(self, other: "Forgotten") -> "Forgotten":
        merged = {key: dict(made) for key, made in self.decisions.items()}
        for key, made in other.decisions.items():
            known = merged.setdefault(key, {})
            known |= {digest: max(one, known.get(digest, one)) for digest, one in made.items()}
        return Forgotten(merged)

    def includes(self, other: "Forgotten") -> bool:
        return self | other == self

    def covers(self, ids: Iterable[str]) -> np.ndarray:
        """Mark the ids that are to be kept out."""
        lists, undecided = self.decisions.items(), (0, False)

        def is_out(id_: str) -> bool:
            return max(made.get(_digest(key, id_), undecided) for key, made in lists)[1]

        codes, distinct = pd.factorize(pd.Series(ids if isinstance(ids, pd.Series) else [*ids]))
        return np.fromiter((bool(lists) and is_out(id_) for id_ in distinct), bool)[codes]

    def deciding(self, ids: Iterable[str], keep_out: bool = True) -> "Forgotten":
        """The list with a decision on these users, which is its latest even if a clock is wrong."""
        key = min(self.decisions, default=None) or secrets.token_hex(16)
        earlier = (when for made in self.decisions.values() for when, _ in made.values())
        now = max(time.time_ns() // 1000, 1 + max(earlier, default=0))
        return self | Forgotten({key: {_digest(key, id_): (now, keep_out) for id_ in ids}})


def _digest(key: str, id_: str) -> str:
    text = _AS_FLOAT.sub(r"\1", unicodedata.normalize("NFC", id_.strip()))
    return hashlib.blake2b(text.encode(), digest_size=16, key=key.encode()).hexdigest()


def forgotten_under(name: str | None) -> Forgotten:
    """The data folder's list for a graph's name."""
    if not (path := _beside_graph(name, "{}.forgotten")) or not path.exists():
        return Forgotten()
    try:
        content = read_json(path)
        if content["format_version"] > _FORMAT_VERSION:
            raise DataError(f"{path} is from a later release; upgrade kgrec-dpao.")
        return Forgotten.from_json(content["users"])
    except DataError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DataError(
            f"{path}, the list of forgotten users, is damaged; restore it from a copy, or delete "
            "it and forget those users again."
        ) from error


def keep_out_under(name: str | None, forgotten: Forgotten) -> None:
    """Add to the data folder's list for a graph's name."""
    path = _beside_graph(name, "{}.forgotten")
    if path and not forgotten_under(name).includes(forgotten):
        with holding(path.with_name(f".{path.name}.lock"), -1), staged(path) as draft:
            users = (forgotten_under(name) | forgotten).decisions
            write_json(draft, {"format_version": _FORMAT_VERSION, "users": users})


def is_stored_at(name: str | None, folder: Path) -> bool:
    """Whether ``folder`` is where the data folder keeps the graph of that name."""
    stored = _beside_graph(name, "{}.ckg")
    return stored is not None and stored.resolve() == folder.resolve()


def note_place(name: str | None, path: Path) -> None:
    """Note that ``path`` is about to hold users of a stored graph, so that ``forget`` finds it."""
    graph, notes = _beside_graph(name, "{}.ckg"), _beside_graph(name, ".{}.places")
    if graph and notes and graph.is_dir() and path.resolve() not in places_of(name):
        # The data folder may be read-only. Then only a search finds the path.
        with suppress(OSError), notes.open("a", encoding="utf-8") as file:
            file.write(f"\n{json.dumps(str(path.resolve()))}")


def places_of(name: str | None) -> set[Path]:
    notes, places = _beside_graph(name, ".{}.places"), set()
    for line in notes.read_bytes().splitlines() if notes and notes.is_file() else ():
        with suppress(ValueError):  # a line that a power cut has cut short
            places.add(Path(json.loads(line)))
    return places


def _beside_graph(name: str | None, pattern: str) -> Path | None:
    if name is None or not is_dataset_name(name):
        return None
    return data_folder() / pattern.format(dataset_name(name))
