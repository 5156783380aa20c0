"""The HTTP application: its routes, its pages, and how it refuses a request."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from kgrec_dpao.errors import KgrecError, MissingPackage, UnavailableStore, UnknownId
from kgrec_dpao.runs.run import Run
from kgrec_dpao.serving import routes
from kgrec_dpao.serving.access import Access
from kgrec_dpao.serving.batching import PlainLists
from kgrec_dpao.serving.gate import DOCS_FILES, Gate, not_allowed, refusal
from kgrec_dpao.serving.queues import Queues
from kgrec_dpao.serving.responses import Error
from kgrec_dpao.serving.served import Served, Service
from kgrec_dpao.serving.writes import add_writes
from kgrec_dpao.version import __version__

_STATUSES: dict[type, int] = {UnknownId: 404, MissingPackage: 501, UnavailableStore: 503}
_ERRORS = {
    400: "The run cannot answer this.",
    401: "The key is missing or wrong.",
    403: "The operator has not allowed this.",
    404: "An id or a value is unknown.",
    413: "The body is too large.",
    422: "The request is malformed.",
    501: "This needs a package that the server's environment lacks.",
    503: "The server is busy, or its store does not answer.",
}
_CONSOLE = {
    "/": ("console.html", "text/html"),
    "/console.css": ("console.css", "text/css"),
    "/console.js": ("console.js", "text/javascript"),
}
_CONSOLE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


def make_app(source: Run | Service, access: Access | None = None) -> FastAPI:
    service = source if isinstance(source, Service) else Service(Served(source))
    access = access or Access()

    @asynccontextmanager
    async def following(_: FastAPI) -> AsyncIterator[None]:
        with service.live.following(service.followers):
            yield

    app = FastAPIOffline(
        lifespan=following,
        title="kgrec-dpao",
        version=__version__,
        dependencies=[Depends(_check_parameters)],
        responses={code: {"model": Error, "description": text} for code, text in _ERRORS.items()},
        static_url=DOCS_FILES,
        swagger_ui_parameters={"validatorUrl": None},  # or the page would ask swagger.io
    )
    queues = Queues()
    queued = APIRouter(dependencies=[Depends(queues.in_turn)])
    writes = APIRouter(dependencies=[Depends(queues.in_turn_to_write)])
    add_writes(writes, service)
    routes.add_lists(queued, service)
    routes.add_explanations(queued, service, access)
    routes.add_items(queued, service)
    if access.console:
        routes.add_users(queued, service)
        for path, (name, media_type) in _CONSOLE.items():
            _add_file(app, path, name, media_type)
    else:
        for path in ("/", "/users", "/history", "/audience"):
            app.add_route(path, _needs_console, ["GET", "POST"])
    app.include_router(writes)
    app.include_router(queued)
    routes.add_monitoring(app.router, service)
    for kind in (KgrecError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _as_json)

    document = app.state.document = app.openapi()
    if access.keys:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]
    app.openapi = lambda: _with_examples(document, service.served)  # type: ignore[method-assign]
    pages = {*_CONSOLE, "/docs", "/redoc", "/openapi.json"} if access.console else set()
    app.add_middleware(PlainLists, service=service)
    app.add_middleware(Gate, access, service.metrics, {*document["paths"]}, pages)
    return app


def _needs_console(request: Request) -> Response:
    return not_allowed(request.scope["path"], "console")


def _with_examples(document: dict[str, Any], served: Served) -> dict[str, Any]:
    """The OpenAPI document, with bodies that the run answers. They name no real user."""
    items = served.run.ckg.items
    first, second = items[0], items[min(1, len(items) - 1)]
    for path, example in {
        "/recommend": {"history": [first], "k": 10},
        "/similar": {"item": first, "k": 10},
        "/together": {"item": first, "k": 10},
        "/audience": {"item": first, "k": 10},
        "/score": {"pairs": [{"user": "USER", "item": first}]},
        "/explain": {"history": [first], "item": second},
        "/events": {"events": [{"user": "USER", "item": first, "type": "view"}]},
        "/items": {"items": [{"item": first, "available": True}]},
    }.items():
        for route in document["paths"].get(path, {}).values():
            if "requestBody" in route:
                route["requestBody"]["content"]["application/json"]["example"] = example
    return document


async def _check_parameters(request: Request) -> None:
    """Refuse what FastAPI would ignore: an unknown or repeated parameter, or a body on a GET."""
    methods = request.app.state.document["paths"].get(request.scope["path"])
    if methods is None:  # the pages of the API's docs
        return
    route = methods[request.method.lower()]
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


def _add_file(app: FastAPI, path: str, name: str, media_type: str) -> None:
    content = files(__package__).joinpath(name).read_bytes()
    app.add_route(path, lambda _: Response(content, 200, _CONSOLE_HEADERS, media_type))


async def _as_json(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        return refusal(422, f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}.")
    status = _STATUSES.get(type(error), 400)
    return refusal(status, str(error), {"Retry-After": "1"} if status == 503 else None)
