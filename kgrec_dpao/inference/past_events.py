"""A user's history as a person would read it."""

import numpy as np
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import Events
from kgrec_dpao.inference.ids import item_name


class PastEvent(TypedDict):
    """All of a user's events of one type with one item."""

    item: str
    label: str
    event: str  # the type's name in the log
    role: str  # target, evidence or negative
    count: int
    time: str | None  # of the last one, in ISO 8601 and UTC, if the log has dates


def past_events(ckg: CKG, history: Events, k: int) -> list[PastEvent]:
    """The latest ``k`` of one user's ``history``."""
    edges, found = history.edges(), []
    for row in np.argsort(-edges.last)[:k].tolist():
        item, kind, time = int(edges.items[row]), history.event_types[edges.types[row]], None
        if history.is_dated and edges.times is not None:
            time = str(np.datetime_as_string(edges.times[row], "s", "UTC"))
        found.append(
            PastEvent(
                item=ckg.items[item],
                label=item_name(ckg, item),
                event=kind.name,
                role=kind.role,
                count=int(edges.counts[row]),
                time=time,
            )
        )
    return found
