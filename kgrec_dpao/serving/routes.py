"""The routes. Their answers are the commands' JSON.

A route that does any work is a plain function, which FastAPI runs in a thread. The event loop is
then free for ``/health``.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Annotated, Any

from anyio import from_thread
from fastapi import APIRouter, Query, Request
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST

from kgrec_dpao.data import notes
from kgrec_dpao.inference.explanation import Explanation
from kgrec_dpao.inference.ids import item_name
from kgrec_dpao.inference.lists import Columns, records
from kgrec_dpao.runs.scores import holds_out
from kgrec_dpao.serving import requests, responses
from kgrec_dpao.serving.access import Access
from kgrec_dpao.serving.gate import not_allowed
from kgrec_dpao.serving.queues import check_client
from kgrec_dpao.serving.requests import Length
from kgrec_dpao.serving.served import Served, Service

_DIVERSE_ROWS = 1000  # that are worked out before the next look at whether the client still waits


def add_lists(router: APIRouter, service: Service) -> None:
    lists: dict[str, Any] = {"tags": ["Lists"], "response_model": responses.Recommendations}
    similar_items: dict[str, Any] = lists | {"response_model": responses.SimilarItems}
    complements: dict[str, Any] = lists | {"response_model": responses.Complements}
    scores: dict[str, Any] = lists | {"response_model": responses.Scores}

    @router.get("/recommend", **lists)
    def recommend(asked: Annotated[requests.RecommendQuery, Query()]) -> Response:
        """The best items for a user, a history or a cart. An unknown user gets popular items."""
        return _recommend(service.served, asked)

    @router.post("/recommend", **lists)
    def recommend_from_json(asked: requests.NewUser, request: Request) -> Response:
        """The same from JSON, which may also name several users with filters of their own."""
        if asked.users:
            users = partial(_of_users, service.served, asked.users, asked, request)
            with _lock(service.served, asked):
                return _listed("recommendations", users)
        return _recommend(service.served, asked)

    @router.get("/similar", **similar_items)
    def similar(asked: Annotated[requests.SimilarQuery, Query()]) -> Response:
        """The substitutes for one item."""
        return _related(service.served, "similar", asked)

    @router.post("/similar", **similar_items)
    def similar_from_json(asked: requests.SimilarBody) -> Response:
        """The same from JSON."""
        return _related(service.served, "similar", asked)

    @router.get("/together", **complements)
    def together(asked: Annotated[requests.SimilarQuery, Query()]) -> Response:
        """The items that are often bought with one item."""
        return _related(service.served, "together", asked)

    @router.post("/together", **complements)
    def together_from_json(asked: requests.SimilarBody) -> Response:
        """The same from JSON."""
        return _related(service.served, "together", asked)

    @router.get("/popular", tags=["Lists"], response_model=responses.PopularItems)
    def popular(asked: Annotated[requests.ListQuery, Query()]) -> Response:
        """The items that the most users have had, above all of late."""
        with notes.recording() as noted:
            table = service.served.recommender.popular(asked.k, asked.controls())
        return JSONResponse({"popular": records(table), "warnings": noted.warnings})

    @router.get("/score", **scores)
    def score(user: str, item: Annotated[list[str], Query()]) -> Response:
        """One user's score for each of some items."""
        return _scores(service.served, [user] * len(item), item)

    @router.post("/score", **scores)
    def score_pairs(asked: requests.Pairs) -> Response:
        """The score of each pair of a user and an item, in the order given."""
        return _scores(service.served, *asked.columns())


def add_explanations(router: APIRouter, service: Service, access: Access) -> None:
    explained: dict[str, Any] = {"tags": ["Explanations"], "response_model": Explanation}

    @router.get("/explain", **explained)
    def explain(asked: Annotated[requests.NewUserAndItem, Query()]) -> Response:
        """Why an item is in a list: plain sentences, and the paths behind them."""
        return _explanation(service.served, asked, access)

    @router.post("/explain", **explained)
    def explain_for_history(asked: requests.NewUserAndItem) -> Response:
        """The same from JSON."""
        return _explanation(service.served, asked, access)


def add_users(router: APIRouter, service: Service) -> None:
    audiences: dict[str, Any] = {"tags": ["Lists"], "response_model": responses.Audience}

    @router.get("/audience", **audiences)
    def audience(asked: Annotated[requests.AudienceAsked, Query()]) -> Response:
        """The users who are most likely to want one item."""
        return audience_from_json(asked)

    @router.post("/audience", **audiences)
    def audience_from_json(asked: requests.AudienceAsked) -> Response:
        """The same from JSON."""
        own = service.served.recommender
        return _listed("users", lambda: own.audience(asked.item, asked.k, asked.controls()))

    @router.get("/users", tags=["Console"])
    def users(search: str = "", k: Length = 10) -> responses.Users:
        """The users whose id holds a text."""
        recommender = service.served.recommender
        found = recommender.search.users(search, k)
        return {"users": [{"user": recommender.ckg.users[user]} for user in found]}

    @router.get("/history", tags=["Console"])
    def history(user: str, k: Length = 10, offset: requests.Offset = 0) -> responses.History:
        """A user's events that the run holds, the latest first."""
        events = service.served.recommender.history(user, sys.maxsize)
        return {"history": events[offset : offset + k], "total": len(events)}


def add_items(router: APIRouter, service: Service) -> None:
    @router.get("/items", tags=["Lookup"])
    def items(search: str = "", k: Length = 10) -> responses.Items:
        """The items whose title or id best matches a text; without one, the most popular."""
        ckg, finder = (recommender := service.served.recommender).ckg, recommender.search
        return {
            "items": [
                {"item": ckg.items[i], "label": item_name(ckg, i), "exact": finder.names(search, i)}
                for i in finder.items(search, k)
            ]
        }

    @router.get("/item", tags=["Lookup"])
    def item(item: str) -> responses.Item:
        """An item's title and attributes."""
        recommender = service.served.recommender
        ckg, position = recommender.ckg, recommender.ids.item(item)
        values = recommender.attributes.of_item(position)
        return {
            "item": ckg.items[position],
            "label": item_name(ckg, position),
            "attributes": values,
        }

    @router.get("/attributes", tags=["Lookup"], response_model=responses.Attributes)
    def attributes() -> dict[str, Any]:
        """What `where` and `max_per` can name."""
        return {"attributes": service.served.recommender.attributes.describe()}


def add_monitoring(router: APIRouter, service: Service) -> None:
    @router.get("/health", tags=["Monitoring"])
    async def health() -> responses.Health:
        """Which run is being served."""
        served = service.served
        run, ckg = served.run, served.run.ckg
        return {
            "status": "ok",
            "run": served.name,
            "run_id": served.run_id,
            "saved_at": served.saved_at,
            "backbone": run.record["backbone"],
            "dataset": run.record.get("dataset"),
            "final": not holds_out(ckg),
            "users": len(ckg.users),
            "items": len(ckg.items),
            "index_recall": served.index.recall if served.index else None,
            "swap_error": service.swap_error,
        }

    as_text: dict[int | str, Any] = {
        200: {"content": {"text/plain": {"schema": {"type": "string"}}}}
    }

    @router.get("/metrics", tags=["Monitoring"], response_class=Response, responses=as_text)
    async def metrics() -> Response:
        """The counts of all workers, in Prometheus's text format."""
        served = service.served
        about = {"run": served.name or "", "run_id": served.run_id or ""}
        about["backbone"] = served.run.record["backbone"]
        text = service.metrics.exposition(about, served.saved_at)
        return Response(text, media_type=CONTENT_TYPE_LATEST)


def _recommend(served: Served, asked: requests.RecommendQuery | requests.NewUser) -> Response:
    of_whom = asked.user, asked.history, asked.k, asked.controls(), asked.cart
    with _lock(served, asked):
        return _listed("recommendations", partial(served.recommender.recommend, *of_whom))


def _lock(
    served: Served, asked: requests.RecommendQuery | requests.NewUser
) -> AbstractContextManager[object]:
    if asked.reasons:
        return served.model_in_use
    return nullcontext() if asked.history is None else served.history_lock


def _of_users(
    served: Served, users: list[str], asked: requests.NewUser, request: Request
) -> Iterator[Columns]:
    """Diverse lists are slow, so they are made a few at a time."""
    step = max(_DIVERSE_ROWS // (asked.k + asked.offset), 1) if asked.diversity else len(users)
    rest = None, asked.k, asked.controls(), asked.cart
    for start in range(0, len(users), step):
        for table in served.recommender.recommend(users[start : start + step], *rest):
            yield table
            from_thread.run(check_client, request)


def _listed(key: str, tables: Callable[[], Iterator[Columns]]) -> Response:
    with notes.recording() as noted:
        rows = [row for table in tables() for row in records(table)]
    return JSONResponse({key: rows, "warnings": [*dict.fromkeys(noted.warnings)]})


def _related(
    served: Served, placement: str, asked: requests.SimilarQuery | requests.SimilarBody
) -> Response:
    of_what = placement, asked.item, asked.k, asked.controls(), asked.user
    return _listed(placement, partial(served.recommender.related, *of_what))


def _explanation(served: Served, asked: requests.NewUserAndItem, access: Access) -> Response:
    if asked.name_users and not access.name_users:
        return not_allowed("name_users", "name_users")
    with served.model_in_use:
        return JSONResponse(served.run.explain(**asked.model_dump()))


def _scores(served: Served, users: list[str], items: list[str]) -> Response:
    with notes.recording() as noted:
        rows = records(served.recommender.score(users, items))
    scores = [row | {"score": None} if math.isnan(row["score"]) else row for row in rows]
    return JSONResponse({"scores": scores, "warnings": noted.warnings})
