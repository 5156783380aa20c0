"""The HTTP API. Its bodies are the commands' JSON."""

from contextlib import suppress
from importlib.resources import files
from threading import Lock
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kgrec_dpao import __version__
from kgrec_dpao.data import notes
from kgrec_dpao.errors import KgrecError, UnknownId
from kgrec_dpao.inference.controls import ListControls
from kgrec_dpao.inference.histories import HistorySource
from kgrec_dpao.inference.ids import item_name
from kgrec_dpao.inference.lists import records
from kgrec_dpao.inference.recommender import Recommender
from kgrec_dpao.runs.run import Run, recommender_of
from kgrec_dpao.serving.batching import Batcher

MAX_K, MAX_PATHS, MAX_BODY_BYTES = 1000, 100, 1 << 20
_SUGGESTIONS = 10
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'"
)
Length = Annotated[int, Field(ge=1, le=MAX_K, description="Items to list.")]
PathCount = Annotated[int, Field(ge=1, le=MAX_PATHS, description="Paths to list.")]


class _Asked(BaseModel):
    # With a maximum length, pydantic also refuses text that is not Unicode.
    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, str_max_length=MAX_BODY_BYTES
    )


class _Filters(_Asked):
    k: Length = 10
    only: list[str] | None = Field(None, description="The items that may be listed.")
    never: list[str] | None = Field(None, description="Items that may not.")
    where: list[str] = Field([], max_length=32, description="Triples, as RELATION=VALUE.")


class KnownUser(_Filters):
    user: str


class NewUser(_Filters):
    history: list[str]


class NewUserAndItem(_Asked):
    history: list[str]
    item: str
    k: PathCount = 5


def make_app(run: Run) -> FastAPI:
    checks, recommender = [Depends(_check_parameters)], recommender_of(run)
    app = FastAPI(title="kgrec-dpao", version=__version__, dependencies=checks)
    _warm_up(recommender)
    batcher = Batcher(recommender)
    # Quick answers are given on the event loop. Those that run the model's layers take turns in
    # a thread, so that they hold up neither the quick ones nor each other's caches.
    model_in_use = Lock()

    def lists(user: str | None, history: HistorySource | None, asked: _Filters) -> Response:
        with notes.recording() as noted:
            controls = ListControls(asked.only, asked.never, asked.where)
            [columns] = recommender.recommend(user, history, asked.k, controls)
        return JSONResponse({"recommendations": records(columns), "warnings": noted.warnings})

    @app.get("/recommend")
    async def recommend(asked: Annotated[KnownUser, Query()]) -> Response:
        """The best items that a known user has not had."""
        is_plain = asked.only is None and not asked.never and not asked.where
        if is_plain and (rows := await batcher.list_for(asked.user, asked.k)):
            return JSONResponse({"recommendations": rows, "warnings": []})
        return lists(asked.user, None, asked)

    @app.post("/recommend")
    def recommend_for_history(asked: NewUser) -> Response:
        """The same for a new user. Without a usable history, `source` says `popular`."""
        with model_in_use:
            return lists(None, asked.history, asked)

    @app.get("/similar")
    async def similar(item: str, k: Length = 10) -> Response:
        """The items most like one item."""
        return JSONResponse({"similar": records(recommender.similar(item, k)), "warnings": []})

    @app.get("/explain")
    def explain(user: str, item: str, k: PathCount = 5) -> Response:
        """The paths that lead a user to an item."""
        with model_in_use:
            return JSONResponse(recommender.explain(user, item, k))

    @app.post("/explain")
    def explain_for_history(asked: NewUserAndItem) -> Response:
        """The same for a new user."""
        with model_in_use:
            return JSONResponse(recommender.explain(None, asked.item, asked.k, asked.history))

    @app.get("/items")
    def items(search: str = "") -> dict[str, Any]:
        """Some items whose id or title holds a text."""
        found = recommender.search.items(search, _SUGGESTIONS)
        return {
            "items": [{"item": run.ckg.items[i], "label": item_name(run.ckg, i)} for i in found]
        }

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """What is being served."""
        counts = {"users": len(run.ckg.users), "items": len(run.ckg.items)}
        about = {key: run.record.get(key) for key in ("backbone", "dataset")}
        return {"status": "ok", **about, **counts, "example_user": run.ckg.users[0]}

    _add_page(app)
    _add_errors(app)
    app.add_middleware(_LimitedBodies)
    app.openapi()  # which is kept, and which the first request would otherwise wait for
    return app


async def _check_parameters(request: Request) -> None:
    """Refuse what FastAPI would ignore: an unknown or repeated parameter, or a body on a GET."""
    route = request.app.openapi()["paths"][request.scope["route"].path][request.method.lower()]
    known = {parameter["name"]: parameter["schema"] for parameter in route.get("parameters", ())}
    for name in request.query_params:
        if name not in known:
            takes = f"takes {', '.join(known)}" if known else "takes none in its URL"
            raise HTTPException(422, f"query.{name}: Unknown parameter; this route {takes}.")
        forms = known[name].get("anyOf", [known[name]])
        is_list = any(form.get("type") == "array" for form in forms)
        if not is_list and len(set(request.query_params.getlist(name))) > 1:
            raise HTTPException(422, f"query.{name}: Give one value.")
    if "requestBody" not in route and await request.body():
        raise HTTPException(422, "body: This route takes its parameters in the URL, and no body.")


def _warm_up(recommender: Recommender) -> None:
    """Work out now what the first request of each kind would wait for."""
    user, item = recommender.ckg.users[0], recommender.ckg.items[0]
    with suppress(KgrecError):
        recommender.explain(user, item, 1)
        list(recommender.recommend(user, None, 1, None))
        list(recommender.recommend(None, [item], 1, None))


def _add_page(app: FastAPI) -> None:
    page, script = (files(__package__).joinpath(f"page.{x}").read_bytes() for x in ("html", "js"))
    policy = {"Content-Security-Policy": _PAGE_POLICY}
    app.add_route("/", lambda _: HTMLResponse(page, headers=policy))
    app.add_route("/page.js", lambda _: Response(script, media_type="text/javascript"))


def _add_errors(app: FastAPI) -> None:
    async def as_json(_: Request, error: Exception) -> Response:
        status, message, headers = 500, "The server failed; its log has the cause.", None
        if isinstance(error, KgrecError):
            status, message = 404 if isinstance(error, UnknownId) else 400, str(error)
        elif isinstance(error, HTTPException):
            status, message, headers = error.status_code, error.detail, error.headers
        elif isinstance(error, RequestValidationError):
            problem = error.errors()[0]
            status, message = 422, f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}."
        return JSONResponse({"error": message.encode(errors="replace").decode()}, status, headers)

    for kind in (KgrecError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, as_json)


class _LimitedBodies:
    """Counts what arrives, since a chunked request declares no length."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_BODY_BYTES:
                raise HTTPException(413, f"The body is over the limit of {MAX_BODY_BYTES:,} bytes.")
            return message

        await self._app(scope, counted, send)
