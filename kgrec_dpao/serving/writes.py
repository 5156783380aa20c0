"""The routes that write: events, and changes to items. A request is stored whole or not at all."""

import asyncio
import re
import time
from collections import defaultdict
from datetime import UTC, datetime
from typing import Annotated, Self

import pandas as pd
from fastapi import APIRouter, HTTPException
from pydantic import AfterValidator, Field, StrictBool, model_validator
from starlette.concurrency import run_in_threadpool

from kgrec_dpao.data.attributes.catalogue import (
    NO_VALUE,
    SOLD_OUT,
    readable,
    sold_out_by,
    ticks_sold_out,
)
from kgrec_dpao.data.events.types import GUEST, IGNORED, TARGET
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.inference.ids import as_id
from kgrec_dpao.live.events import is_rating, spelled_as
from kgrec_dpao.live.store import DAY, LONGEST_ID, Event, Row, is_storable
from kgrec_dpao.serving import responses
from kgrec_dpao.serving.requests import Asked, require
from kgrec_dpao.serving.served import Served, Service

_MOST_AT_ONCE, _MOST_ATTRIBUTES = 10_000, 100
# So many events are checked on the event loop. Beside lists, each step to a thread and back would
# wait for a batch of them.
_FEW_EVENTS = 10
_QUANTITY = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|\d{4}-\d\d-\d\d"


def _checked(text: str) -> str:
    text = as_id(text)
    require(is_storable(text) and text != GUEST, f"Give text of 1 to {LONGEST_ID} characters")
    return text


_Id = Annotated[str, AfterValidator(_checked)]
_Number = Annotated[float, Field(strict=True, gt=-1e15, lt=1e15)]
_Value = StrictBool | _Number | Annotated[str, Field(max_length=1000, pattern="^[^\x00]*$")]


class NewEvent(Asked):
    user: _Id
    item: _Id
    type: _Id | None = Field(None, description="As in the log; by default, what is predicted.")
    time: datetime | None = Field(None, description="ISO 8601 or Unix time; by default, now.")
    value: _Number | None = Field(None, description="What was paid. Below 0, it is a return.")
    quantity: _Number | None = Field(None, description="Below 0, it is a return.")
    rating: _Number | None = None
    answer: _Id | None = Field(None, description="The id of the list that led to it.")


class NewEvents(Asked):
    events: list[NewEvent] = Field(min_length=1, max_length=_MOST_AT_ONCE)


class ItemChange(Asked):
    item: _Id
    available: StrictBool | None = None
    attributes: dict[_Id, _Value | list[_Value] | None] = Field(
        {}, max_length=_MOST_ATTRIBUTES, description="Each replaces the item's earlier values."
    )

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        require(self.available is not None or self.attributes, "Give available or attributes")
        return self


class ItemChanges(Asked):
    items: list[ItemChange] = Field(min_length=1, max_length=_MOST_AT_ONCE)


def add_writes(router: APIRouter, service: Service) -> None:
    live = service.live

    @router.post("/events", tags=["Live"])
    async def add_events(asked: NewEvents) -> responses.Stored:
        """Events that count from the user's next list on. They are on the disk by the answer."""
        served, now = service.served, time.time()

        def checked() -> list[Row]:
            rows = (_event_row(served, n, event, now) for n, event in enumerate(asked.events))
            return [row | {"experiment": live.experiment} for row in rows]

        rows = checked() if len(asked.events) <= _FEW_EVENTS else await run_in_threadpool(checked)
        stored = sum(await asyncio.wrap_future(live.add_events(rows)))
        counts = {
            "Events of forgotten users, which are not stored": len(rows) - stored,
            "Events of a type that the graph ignores": sum(x["role"] == IGNORED for x in rows),
        }
        return {"stored": stored, "warnings": _warnings(served.run.ckg, rows, counts)}

    @router.patch("/items", tags=["Live"])
    def change_items(asked: ItemChanges) -> responses.Stored:
        """Today's stock and attributes, which every worker has within a second."""
        ckg = service.served.run.ckg
        live.writable().set_items(rows := _item_rows(ckg, asked.items))
        for follower in service.followers():
            follower.catch_up()
        known = {*ckg.relations, *ckg.catalogue.values, SOLD_OUT}
        new = len({row["relation"] for row in rows} - known)
        counts = {"Attributes that the run lacks, and that only filters and rules read": new}
        return {"stored": len(asked.items), "warnings": _warnings(ckg, rows, counts)}


def _warnings(ckg: CKG, rows: list[Row], counts: dict[str, int]) -> list[str]:
    new = len({row["item"] for row in rows if row["item"] not in ckg.items})
    counts = counts | {"Items that the run lacks, and that wait for an update": new}
    return [f"{text}: {count:,}." for text, count in counts.items() if count]


def _event_row(served: Served, place: int, sent: NewEvent, now: float) -> Row:
    def check(condition: object, field: str, message: str) -> None:
        if not condition:
            raise HTTPException(422, f"body.events.{place}.{field}: {message}.")

    ckg, log = served.run.ckg, served.recommender.audiences.events
    histories, when = served.follower.histories, now
    rules, value, rating = histories.roles.rules, sent.value, sent.rating
    if sent.time is not None:
        when = sent.time.replace(tzinfo=sent.time.tzinfo or UTC).timestamp()
        # One mistyped year would make every other event look old.
        check(when < max(now, histories.end) + DAY, "time", "It is in the future")
        check(when > 365 * DAY or not log.is_dated, "time", "It is before 1971")
    has_only_ratings = rules.min_rating is not None and log.values is None
    if rating is None and (is_rating(sent.type) or (sent.type is None and has_only_ratings)):
        value, rating = None, value
    check(sent.quantity != 0, "quantity", "It is 0")
    ids = spelled_as(ckg.users, sent.user), spelled_as(ckg.items, sent.item)
    event = Event(*ids, sent.type, when, value, sent.quantity, rating, now)
    kind = histories.roles.of(event)
    if not kind.is_understood:
        known = ", ".join(dict.fromkeys([*rules.roles, "purchase", "view", "click", "refund"]))
        check(False, "type", f"The graph cannot tell what it means; use one of {known}, or none")
    is_judged = rating is None or rules.min_rating is not None or kind.role != TARGET
    check(is_judged or is_rating(kind.name), "rating", "The graph was built without dislikes")
    return event._asdict() | {"role": kind.role, "answer": sent.answer}


def _item_rows(ckg: CKG, changes: list[ItemChange]) -> list[Row]:
    """A row for each item and relation, with its values as the catalogue spells them."""
    relations = {name_key(readable(name)): name for name in (*ckg.relations, *ckg.catalogue.values)}
    roles = {name_key(name): column["role"] for name, column in ckg.catalogue.columns.items()}
    values, stated = defaultdict[str, dict[str, list[str]]](dict), {}
    for place, change in enumerate(changes):
        item = spelled_as(ckg.items, change.item)
        if change.available is not None:
            stated[item] = NO_VALUE if change.available else "1"
        for name, given in change.attributes.items():
            key, own = name_key(name), given if isinstance(given, list) else [given]
            texts = [*filter(None, (_text(value) for value in own if value is not None))]
            where = f"body.items.{place}.attributes.{name}"
            if roles.get(key) in ("label", "text"):
                raise HTTPException(422, f"{where}: Titles and texts change with kgrec update.")
            if roles.get(key) == "bins" and not all(re.fullmatch(_QUANTITY, x) for x in texts):
                raise HTTPException(422, f"{where}: Give a number, or a date such as 2024-01-31.")
            values[relations.get(key, name.lower())][item] = texts
    for name, own_values in [*values.items()]:
        said = {item: x for item, x in own_values.items() if x or ticks_sold_out(name)}
        cells = pd.Series({item: x[0] if x else NO_VALUE for item, x in said.items()}, dtype="str")
        if (implied := sold_out_by({name: cells})) is not None:
            stated = implied.to_dict() | stated
    values[SOLD_OUT], now = {item: [mark] for item, mark in stated.items()}, time.time()
    return [
        {"item": item, "relation": relation, "value": texts, "arrived": now}
        for relation, own_values in values.items()
        for item, texts in own_values.items()
    ]


def _text(value: bool | float | str) -> str:
    return as_id(value) if isinstance(value, str) else f"{value:.15g}"
