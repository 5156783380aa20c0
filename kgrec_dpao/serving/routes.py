"""The routes. Their answers are the commands' JSON.

A route that does any work is a plain function, which FastAPI runs in a thread. The event loop is
then free for ``/health``.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Annotated, Any

from anyio import from_thread
from fastapi import APIRouter, Query, Request
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST

from kgrec_dpao.data import notes
from kgrec_dpao.inference.explanation import Explanation
from kgrec_dpao.inference.ids import as_id, item_name
from kgrec_dpao.inference.lists import Columns, records
from kgrec_dpao.live.events import spelled_as
from kgrec_dpao.runs.scores import holds_out
from kgrec_dpao.serving import requests, responses
from kgrec_dpao.serving.access import Access
from kgrec_dpao.serving.answers import Shown, answer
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
        return _recommend(service, asked)

    @router.post("/recommend", **lists)
    def recommend_from_json(asked: requests.NewUser, request: Request) -> Response:
        """The same from JSON, which may also name several users with filters of their own."""
        if asked.users:
            return _of_users(service, asked.users, asked, request)
        return _recommend(service, asked)

    @router.get("/similar", **similar_items)
    def similar(asked: Annotated[requests.SimilarQuery, Query()]) -> Response:
        """The substitutes for one item."""
        return _related(service, "similar", asked)

    @router.post("/similar", **similar_items)
    def similar_from_json(asked: requests.SimilarBody) -> Response:
        """The same from JSON."""
        return _related(service, "similar", asked)

    @router.get("/together", **complements)
    def together(asked: Annotated[requests.SimilarQuery, Query()]) -> Response:
        """The items that are often bought with one item."""
        return _related(service, "together", asked)

    @router.post("/together", **complements)
    def together_from_json(asked: requests.SimilarBody) -> Response:
        """The same from JSON."""
        return _related(service, "together", asked)

    @router.get("/popular", tags=["Lists"], response_model=responses.PopularItems)
    def popular(asked: Annotated[requests.ListQuery, Query()]) -> Response:
        """The items that the most users have had, above all of late."""
        served, controls = service.served, service.live.with_rules(asked.controls())
        with notes.recording() as noted:
            rows = records(served.recommender.popular(asked.k, controls))
        return answer("popular", [Shown(served, None, rows)], noted.warnings)

    @router.get("/score", **scores)
    def score(user: str, item: Annotated[list[str], Query()]) -> Response:
        """One user's score for each of some items."""
        return _scores([service.of(user)] * len(item), [user] * len(item), item)

    @router.post("/score", **scores)
    def score_pairs(asked: requests.Pairs) -> Response:
        """The score of each pair of a user and an item, in the order given."""
        users, items = asked.columns()
        runs = {user: service.of(user) for user in {*users}}
        return _scores([runs[user] for user in users], users, items)


def add_explanations(router: APIRouter, service: Service, access: Access) -> None:
    explained: dict[str, Any] = {"tags": ["Explanations"], "response_model": Explanation}

    @router.get("/explain", **explained)
    def explain(asked: Annotated[requests.NewUserAndItem, Query()]) -> Response:
        """Why an item is in a list: plain sentences, and the paths behind them."""
        return _explanation(service.of(asked.user), asked, access)

    @router.post("/explain", **explained)
    def explain_for_history(asked: requests.NewUserAndItem) -> Response:
        """The same from JSON."""
        return _explanation(service.of(asked.user), asked, access)


def add_users(router: APIRouter, service: Service) -> None:
    audiences: dict[str, Any] = {"tags": ["Lists"], "response_model": responses.Audience}

    @router.get("/audience", **audiences)
    def audience(asked: Annotated[requests.AudienceAsked, Query()]) -> Response:
        """The users who are most likely to want one item."""
        return audience_from_json(asked)

    @router.post("/audience", **audiences)
    def audience_from_json(asked: requests.AudienceAsked) -> Response:
        """The same from JSON."""
        with notes.recording() as noted:
            rows = _rows(service.served.recommender.audience(asked.item, asked.k, asked.controls()))
        return JSONResponse({"users": rows, "warnings": noted.warnings})

    @router.get("/users", tags=["Console"])
    def users(search: str = "", k: Length = 10) -> responses.Users:
        """The users whose id holds a text."""
        recommender = service.served.recommender
        found = recommender.search.users(search, k)
        return {"users": [{"user": recommender.ckg.users[user]} for user in found]}

    @router.get("/history", tags=["Console"])
    def history(user: str, k: Length = 10, offset: requests.Offset = 0) -> responses.History:
        """A user's events, live ones too, the latest first."""
        events = service.of(user).recommender.history(user, sys.maxsize)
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

    @router.get("/rules", tags=["Lookup"])
    def rules() -> responses.Rules:
        """The standing rules that the server has read from its file."""
        return {"rules": service.live.standing.described()}


def add_monitoring(router: APIRouter, service: Service) -> None:
    @router.get("/health", tags=["Monitoring"])
    async def health() -> responses.Health:
        """Which run is being served."""
        served = service.served
        run, ckg = served.run, served.run.ckg
        errors = (each.swap_error for each in (service, *service.arms.values()))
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
            "swap_error": next(filter(None, errors), None),
            "store_error": service.live.error,
            "rules_error": service.live.standing.error,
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


def _recommend(service: Service, asked: requests.RecommendQuery | requests.NewUser) -> Response:
    served, controls = service.of(asked.user), service.live.with_rules(asked.controls())
    of_whom = asked.user, asked.history, asked.k, controls, asked.cart
    with _lock(served, asked), notes.recording() as noted:
        rows = _rows(served.recommender.recommend(*of_whom))
    return answer("recommendations", [Shown(served, asked.user, rows)], noted.warnings)


def _of_users(
    service: Service, users: list[str], asked: requests.NewUser, request: Request
) -> Response:
    """Each arm's run answers its own users. Diverse lists are slow, so a few are made at a time."""
    step = max(_DIVERSE_ROWS // (asked.k + asked.offset), 1) if asked.diversity else len(users)
    rest = None, asked.k, service.live.with_rules(asked.controls()), asked.cart
    runs, lists = {as_id(user): service.of(user) for user in users}, defaultdict(list)
    names = {user: spelled_as(served.run.ckg.users, user) for user, served in runs.items()}
    with notes.recording() as noted:
        for served in dict.fromkeys(runs.values()):
            own = [*{names[user]: None for user in runs if runs[user] is served}]
            with _lock(served, asked):
                for start in range(0, len(own), step):
                    for table in served.recommender.recommend(own[start : start + step], *rest):
                        for row in records(table):
                            lists[row["user"]].append(row)
                        from_thread.run(check_client, request)
    shown = [Shown(runs[user], user, lists[names[user]]) for user in map(as_id, users)]
    return answer("recommendations", shown, noted.warnings)


def _lock(
    served: Served, asked: requests.RecommendQuery | requests.NewUser
) -> AbstractContextManager[object]:
    if asked.reasons:
        return served.model_in_use
    return nullcontext() if asked.history is None else served.history_lock


def _related(
    service: Service, placement: str, asked: requests.SimilarQuery | requests.SimilarBody
) -> Response:
    served, controls = service.of(asked.user), service.live.with_rules(asked.controls())
    of_what = placement, asked.item, asked.k, controls, asked.user
    with notes.recording() as noted:
        rows = _rows(served.recommender.related(*of_what))
    return answer(placement, [Shown(served, asked.user, rows)], noted.warnings)


def _rows(tables: Iterator[Columns]) -> list[dict[str, Any]]:
    return [row for table in tables for row in records(table)]


def _explanation(served: Served, asked: requests.NewUserAndItem, access: Access) -> Response:
    if asked.name_users and not access.name_users:
        return not_allowed("name_users", "name_users")
    with served.model_in_use:
        return JSONResponse(served.run.explain(**asked.model_dump()))


def _scores(runs: list[Served], users: list[str], items: list[str]) -> Response:
    """``runs`` has each pair's run."""
    rows = {}
    with notes.recording() as noted:
        for served in dict.fromkeys(runs):
            places = [place for place, run in enumerate(runs) if run is served]
            own = [users[place] for place in places], [items[place] for place in places]
            rows[served] = iter(records(served.recommender.score(*own)))
    ordered = (next(rows[served]) for served in runs)
    scores = [row | {"score": None} if math.isnan(row["score"]) else row for row in ordered]
    return JSONResponse({"scores": scores, "warnings": noted.warnings})
