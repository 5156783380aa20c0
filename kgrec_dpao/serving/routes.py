"""The routes. Their answers are the commands' JSON.

Quick answers are given on the event loop. A route that may take longer is a plain function, which
FastAPI runs in a thread.
"""

import math
from collections.abc import Iterable
from typing import Annotated, Any

from fastapi import FastAPI, Query
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.concurrency import run_in_threadpool

from kgrec_dpao.data import notes
from kgrec_dpao.inference.explanation import Explanation
from kgrec_dpao.inference.ids import item_name
from kgrec_dpao.inference.lists import records
from kgrec_dpao.serving import requests, responses
from kgrec_dpao.serving.requests import Length
from kgrec_dpao.serving.served import Served, Service


def add_lists(app: FastAPI, service: Service) -> None:
    lists: dict[str, Any] = {"tags": ["Lists"], "response_model": responses.Recommendations}
    similar_items: dict[str, Any] = lists | {"response_model": responses.SimilarItems}
    scores: dict[str, Any] = lists | {"response_model": responses.Scores}

    @app.get("/recommend", **lists)
    async def recommend(asked: Annotated[requests.RecommendQuery, Query()]) -> Response:
        """The best items for a known user, for a history, or for a user with a current visit."""
        return await _recommend(service.served, asked)

    @app.post("/recommend", **lists)
    async def recommend_for_history(asked: requests.NewUser) -> Response:
        """The same from JSON, which may also name several users with filters of their own."""
        if asked.users:
            return await run_in_threadpool(_lists, service.served, asked.users, None, asked)
        return await _recommend(service.served, asked)

    @app.get("/similar", **similar_items)
    def similar(asked: Annotated[requests.SimilarQuery, Query()]) -> Response:
        """The items most like one item."""
        return _similar(service.served, asked)

    @app.post("/similar", **similar_items)
    def similar_from_json(asked: requests.SimilarBody) -> Response:
        """The same from JSON."""
        return _similar(service.served, asked)

    @app.get("/score", **scores)
    def score(user: str, item: Annotated[list[str], Query()]) -> Response:
        """One user's score for each of some items."""
        return _scores(service.served, [user] * len(item), item)

    @app.post("/score", **scores)
    def score_pairs(asked: requests.Pairs) -> Response:
        """The score of each pair of a user and an item, in the order given."""
        return _scores(service.served, *asked.columns())


def add_explanations(app: FastAPI, service: Service) -> None:
    explained: dict[str, Any] = {"tags": ["Explanations"], "response_model": Explanation}

    @app.get("/explain", **explained)
    def explain(asked: Annotated[requests.NewUserAndItem, Query()]) -> Response:
        """Why an item is in a list: plain sentences, and the paths behind them."""
        return _explanation(service.served, asked)

    @app.post("/explain", **explained)
    def explain_for_history(asked: requests.NewUserAndItem) -> Response:
        """The same from JSON."""
        return _explanation(service.served, asked)


def add_lookups(app: FastAPI, service: Service) -> None:
    @app.get("/users", tags=["Lookup"])
    def users(search: str = "", k: Length = 10) -> responses.Users:
        """The users whose id holds a text."""
        recommender = service.served.recommender
        found = recommender.search.users(search, k)
        return {"users": [{"user": recommender.ckg.users[user]} for user in found]}

    @app.get("/history", tags=["Lookup"])
    def history(user: str, k: Length = 10) -> responses.History:
        """A user's events that the run holds, the latest first."""
        return {"history": service.served.recommender.history(user, k)}

    @app.get("/items", tags=["Lookup"])
    def items(search: str = "", k: Length = 10) -> responses.Items:
        """The items whose title or id best matches a text; without one, the most popular."""
        recommender = service.served.recommender
        ckg, found = recommender.ckg, recommender.search.items(search, k)
        return {"items": [{"item": ckg.items[i], "label": item_name(ckg, i)} for i in found]}

    @app.get("/item", tags=["Lookup"])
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

    @app.get("/attributes", tags=["Lookup"], response_model=responses.Attributes)
    def attributes() -> dict[str, Any]:
        """What `where` and `max_per` can name."""
        return {"attributes": service.served.recommender.attributes.describe()}


def add_monitoring(app: FastAPI, service: Service) -> None:
    @app.get("/health", tags=["Monitoring"])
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
            "final": run.held_out_notice is None,
            "notice": run.held_out_notice,
            "users": len(ckg.users),
            "items": len(ckg.items),
            "example_user": ckg.users[0],
            "index_recall": served.index.recall if served.index else None,
            "swap_error": service.metrics.swap_error,
        }

    as_text: dict[int | str, Any] = {
        200: {"content": {"text/plain": {"schema": {"type": "string"}}}}
    }

    @app.get("/metrics", tags=["Monitoring"], response_class=Response, responses=as_text)
    async def metrics() -> Response:
        """The counts of all workers, in Prometheus's text format."""
        served = service.served
        about = {"run": served.name or "", "run_id": served.run_id or ""}
        about["backbone"] = served.run.record["backbone"]
        text = service.metrics.exposition(about, served.saved_at)
        return Response(text, media_type=CONTENT_TYPE_LATEST)


async def _recommend(served: Served, asked: requests.RecommendQuery | requests.NewUser) -> Response:
    if asked.history is not None or asked.diversity:
        return await run_in_threadpool(_lists_in_turn, served, asked)
    assert asked.user is not None
    if asked.controls().is_plain and (rows := await served.batcher.list_for(asked.user, asked.k)):
        return JSONResponse({"recommendations": rows, "warnings": []})
    return _lists(served, asked.user, None, asked)


def _lists_in_turn(served: Served, asked: requests.RecommendQuery | requests.NewUser) -> Response:
    with served.history_lock:
        return _lists(served, asked.user, asked.history, asked)


def _lists(
    served: Served, users: Iterable[str] | None, history: Any, asked: requests.ListAsked
) -> Response:
    with notes.recording() as noted:
        tables = served.recommender.recommend(users, history, asked.k, asked.controls())
        rows = [row for table in tables for row in records(table)]
    return JSONResponse({"recommendations": rows, "warnings": noted.warnings})


def _similar(served: Served, asked: requests.SimilarQuery | requests.SimilarBody) -> Response:
    with notes.recording() as noted:
        table = served.recommender.similar(asked.item, asked.k, asked.controls(), asked.user)
    return JSONResponse({"similar": records(table), "warnings": noted.warnings})


def _explanation(served: Served, asked: requests.NewUserAndItem) -> Response:
    with served.model_in_use:
        return JSONResponse(served.run.explain(**asked.model_dump()))


def _scores(served: Served, users: list[str], items: list[str]) -> Response:
    with notes.recording() as noted:
        rows = records(served.recommender.score(users, items))
    scores = [row | {"score": None} if math.isnan(row["score"]) else row for row in rows]
    return JSONResponse({"scores": scores, "warnings": noted.warnings})
