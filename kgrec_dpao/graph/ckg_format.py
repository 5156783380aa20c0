"""A graph on disk, which is the folder ``NAME.ckg`` in the data folder.

- ``ckg.json`` has the format's version, the event types, the build's choices and warnings, and the
  fingerprint, a SHA-256 of the ids and arrays that is checked on loading.
- ``ids.json`` has the ids of the users, items, entities and relations, the items' labels, and the
  catalogue of values that filters read.
- ``arrays.npz`` has ``train``, ``valid`` and ``test`` as rows of (user, item), and ``triples`` as
  rows of (head, relation, tail), whose nodes count through users, items and entities.

Format 2 added the events, as arrays such as ``train_times``, ``repeats`` and the items' features,
whose encoder is in ``encoder.npz``; and the true numbers behind the items' bins. Format 3 has
the catalogue in place of those numbers, and added the events' baskets and values, the guests'
events, the receipts and the list of forgotten users.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kgrec_dpao.data import notes
from kgrec_dpao.data.attributes.catalogue import Catalogue
from kgrec_dpao.data.events.types import INTERACTION, EventType
from kgrec_dpao.data.vocabulary import Vocabulary
from kgrec_dpao.errors import DataError
from kgrec_dpao.features.encoder import ItemEncoder
from kgrec_dpao.graph.events import COLUMNS, EventParts, Events
from kgrec_dpao.graph.forgotten import Forgotten, forgotten_under
from kgrec_dpao.storage import (
    FolderFormat,
    Readable,
    read_arrays,
    read_json,
    write_arrays,
    write_json,
)

CKG_FORMAT = FolderFormat(
    "ckg",
    version=3,
    unlisted_names=r"ids\.json|(arrays|encoder)\.npz",
    landmarks=("ids.json", "arrays.npz"),
)

_IN_MANIFEST = ("name", "test_only_users", "test_only_items", "provenance")
_VOCABULARIES = ("users", "items", "entities", "relations")
_ENCODER = "encoder.npz"
_GUESTS = "guests_"
_ARRAYS = ("train", "valid", "test", "triples")


def write_fields(folder: Path, fields: Mapping[str, Any], fingerprint: str, force: bool) -> None:
    """Store a CKG's fields. Storing the same graph again needs no ``force``."""
    labels = fields["item_labels"]
    identity: dict[str, Any] = {
        "fingerprint": fingerprint,
        "labels_sha256": hashlib.sha256(json.dumps(labels).encode()).hexdigest(),
    }
    stored = peek_manifest(folder)
    is_same = all(stored.get(key) == value for key, value in identity.items())
    catalogue, values = fields["catalogue"].stored(fields["items"])
    content = [json.dumps(catalogue["values"]).encode(), *(x.tobytes() for x in values.values())]
    identity["catalogue_sha256"] = digest = hashlib.sha256(b"".join(content)).hexdigest()
    is_same &= stored.get("catalogue_sha256", digest) == digest  # earlier formats have none
    manifest = identity | {key: fields[key] for key in _IN_MANIFEST}
    events = fields["events"]
    manifest |= {"has_encoder": fields["item_encoder"] is not None}
    manifest |= {"repeats": fields["repeats"], "event_types": events and events.train.event_types}
    manifest |= {"forgotten": fields["forgotten"].decisions}
    with CKG_FORMAT.writing(
        folder, manifest, force or is_same, fields["origin"], fingerprint
    ) as draft:
        ids = {key: list(fields[key]) for key in _VOCABULARIES}
        write_json(draft / "ids.json", ids | {"item_labels": labels, "catalogue": catalogue})
        arrays = {
            key: fields[key]
            for key in (*_ARRAYS, "item_features", "receipts")
            if fields[key] is not None
        }
        arrays |= _columns(events) | _columns(fields["guests"], _GUESTS)
        write_arrays(draft / "arrays.npz", arrays | values)
        if encoder := fields["item_encoder"]:
            write_arrays(draft / _ENCODER, encoder.to_arrays())


def read_fields(
    folder: Readable, manifest: Mapping[str, Any], mapped: bool = False
) -> dict[str, Any]:
    ids, arrays = read_json(folder / "ids.json"), read_arrays(folder / "arrays.npz", mapped)
    vocabularies = {key: Vocabulary(ids[key]) for key in _VOCABULARIES}
    items, encoder = vocabularies["items"], None
    if "catalogue" in ids:
        catalogue = Catalogue.from_stored(items, ids["catalogue"], arrays)
    else:
        catalogue = Catalogue.from_format_2(items, manifest, arrays)
    if manifest.get("has_encoder"):
        encoder = ItemEncoder.from_arrays(read_arrays(folder / _ENCODER))
    kinds = tuple(EventType(*kind) for kind in manifest.get("event_types") or ())
    return {
        **{key: manifest[key] for key in _IN_MANIFEST},
        **vocabularies,
        "forgotten": Forgotten.from_json(manifest.get("forgotten", {})),
        **{key: arrays[key] for key in _ARRAYS},
        "item_labels": ids["item_labels"] and tuple(ids["item_labels"]),
        "item_features": arrays.get("item_features"),
        "item_encoder": encoder,
        "catalogue": catalogue,
        "repeats": manifest.get("repeats", False),
        "events": _events(arrays, kinds, len(ids["users"]), len(ids["items"])),
        "guests": _events(arrays, (INTERACTION,), 1, len(ids["items"]), _GUESTS),
        "receipts": arrays.get("receipts", np.zeros((0, 2), dtype=np.int64)),
    }


def _columns(parts: EventParts | None, prefix: str = "") -> dict[str, np.ndarray]:
    return {
        f"{prefix}{part}_{name}": array
        for part, events in (parts._asdict() if parts else {}).items()
        for name, array in events.columns().items()
    }


def _events(
    arrays: Mapping[str, np.ndarray],
    kinds: tuple[EventType, ...],
    n_users: int,
    n_items: int,
    prefix: str = "",
) -> EventParts | None:
    if f"{prefix}train_users" not in arrays:
        return None
    parts = []
    for part in EventParts._fields:
        columns: dict[str, Any] = {
            name: arrays[key] for name in COLUMNS if (key := f"{prefix}{part}_{name}") in arrays
        }
        parts.append(Events(n_users, n_items, event_types=kinds, **columns))
    return EventParts(*parts)


def peek_manifest(folder: Path) -> dict[str, Any]:
    """The manifest, or nothing where there is no readable one."""
    try:
        with CKG_FORMAT.reading(folder) as (manifest, _):
            return manifest
    except (DataError, OSError):
        return {}


def forgotten_at(folder: Path, name: str | None) -> Forgotten:
    """The list that a graph of this name inherits from the one in ``folder`` by replacing it."""
    stored = peek_manifest(folder)
    forgotten = Forgotten.from_json(stored.get("forgotten", {}))
    if not name or (stored.get("name") or name).lower() == name.lower():
        return forgotten
    if forgotten.decisions and not forgotten_under(name).includes(forgotten):
        notes.warn(
            f"{folder} kept out the forgotten users of {stored['name']!r}. Those of {name!r} may "
            "be other people; if they are the same, forget them there too."
        )
    return Forgotten()
