"""A fast path for the commonest request, ``GET /recommend?user=ID&k=N``.

FastAPI takes several times as long to read that request as the model takes to answer it. Anything
else, and any request that gives an error or a warning, goes on to the route.
"""

import re
from urllib.parse import unquote_plus

from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from kgrec_dpao.serving.requests import DEFAULT_K, MAX_K
from kgrec_dpao.serving.served import Service

_QUERY = re.compile(rb"user=(?P<user>[^&]*)(?:&k=(?P<k>[1-9]\d{0,3}))?")
_K_FIRST = re.compile(rb"k=(?P<k>[1-9]\d{0,3})&user=(?P<user>[^&]*)")
_BODY_HEADERS = (b"content-length", b"transfer-encoding")


class PlainLists:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer, asked = self._app, _plain(scope)
        if asked and (rows := await self._service.served.batcher.list_for(*asked)):
            body = to_json({"recommendations": rows, "warnings": []})
            answer = Response(body, media_type="application/json")
        await answer(scope, receive, send)


def _plain(scope: Scope) -> tuple[str, int] | None:
    """The user and k, if the request has nothing else."""
    if scope["type"] != "http" or (scope["method"], scope["path"]) != ("GET", "/recommend"):
        return None
    found = _QUERY.fullmatch(scope["query_string"]) or _K_FIRST.fullmatch(scope["query_string"])
    if not found or any(name in _BODY_HEADERS for name, _ in scope["headers"]):
        return None
    k = int(found["k"] or DEFAULT_K)
    return (unquote_plus(found["user"].decode("latin-1")), k) if k <= MAX_K else None
