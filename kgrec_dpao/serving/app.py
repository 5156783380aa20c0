"""The HTTP application: its routes, its pages, and how it refuses a request."""

from importlib.resources import files

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kgrec_dpao import __version__
from kgrec_dpao.errors import KgrecError, MissingPackage, UnknownId
from kgrec_dpao.runs.run import Run
from kgrec_dpao.serving import routes
from kgrec_dpao.serving.metrics import CountingRequests
from kgrec_dpao.serving.plain_lists import PlainLists
from kgrec_dpao.serving.requests import MAX_BODY_BYTES
from kgrec_dpao.serving.responses import Error
from kgrec_dpao.serving.served import Served, Service

_STATUSES: dict[type, int] = {UnknownId: 404, MissingPackage: 501}
_ERRORS = {
    400: "The run cannot answer this.",
    404: "An id or a value is unknown.",
    413: "The body is too large.",
    422: "The request is malformed.",
    501: "This needs a package that the server's environment lacks.",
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


def make_app(source: Run | Service) -> FastAPI:
    service = source if isinstance(source, Service) else Service(Served(source))
    app = FastAPIOffline(
        title="kgrec-dpao",
        version=__version__,
        dependencies=[Depends(_check_parameters)],
        responses={code: {"model": Error, "description": text} for code, text in _ERRORS.items()},
        swagger_ui_parameters={"validatorUrl": None},  # or the page would ask swagger.io
    )
    routes.add_lists(app, service)
    routes.add_explanations(app, service)
    routes.add_lookups(app, service)
    routes.add_monitoring(app, service)
    for path, (name, media_type) in _CONSOLE.items():
        _add_file(app, path, name, media_type)
    _add_errors(app)
    app.add_middleware(_LimitedBodies)
    app.add_middleware(PlainLists, service=service)
    app.add_middleware(CountingRequests, metrics=service.metrics)
    app.openapi()  # which is kept, and which the first request would otherwise wait for
    return app


async def _check_parameters(request: Request) -> None:
    """Refuse what FastAPI would ignore: an unknown or repeated parameter, or a body on a GET."""
    if not request.scope["route"].include_in_schema:  # the pages of the API's docs
        return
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


def _add_file(app: FastAPI, path: str, name: str, media_type: str) -> None:
    content = files(__package__).joinpath(name).read_bytes()
    app.add_route(path, lambda _: Response(content, 200, _CONSOLE_HEADERS, media_type))


def _add_errors(app: FastAPI) -> None:
    async def as_json(_: Request, error: Exception) -> Response:
        status, message, headers = 500, "The server failed; its log has the cause.", None
        if isinstance(error, KgrecError):
            status, message = _STATUSES.get(type(error), 400), str(error)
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
