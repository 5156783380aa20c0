"""What every request passes through before it reaches a route."""

import asyncio
import logging
import time
import traceback
from collections.abc import Collection, Mapping

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kgrec_dpao.caller import called_from, caller, option
from kgrec_dpao.data import notes
from kgrec_dpao.serving.access import Access
from kgrec_dpao.serving.metrics import Metrics
from kgrec_dpao.serving.requests import MAX_BODY_BYTES

logger = logging.getLogger(__name__)
DOCS_FILES = "/static-offline-docs"
_WRITES = ("/events", "/items")
_NO_KEY = "Send the server's key in the header Authorization: Bearer KEY."
# A request's warnings go into its answer. They may name a user, so they stay out of the log.
notes.logger.addFilter(lambda _: caller() != "http")


def refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status, headers)


class Gate:
    """ASGI middleware that checks a request's host, key and size, and counts it.

    ``pages`` are the paths that need no key: they hold no data, and a browser cannot send one.
    """

    def __init__(
        self,
        app: ASGIApp,
        access: Access,
        metrics: Metrics,
        routes: Collection[str],
        pages: Collection[str],
    ) -> None:
        self._app, self._access, self._metrics = app, access, metrics
        self._routes, self._pages = routes, pages

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # Any other path counts as one route, so that no request can write into a label.
        route = scope["path"] if scope["path"] in self._routes else "other"
        status, size, start = None, 0, time.perf_counter()

        async def limited() -> Message:
            nonlocal size  # of what arrives, since a chunked request declares no length
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_BODY_BYTES:
                raise HTTPException(413, f"The body is over the limit of {MAX_BODY_BYTES:,} bytes.")
            return message

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        if scope["method"] == "HEAD":
            scope = {**scope, "method": "GET"}  # the HTTP server drops the body
        try:
            with called_from("http"):
                await (self._stop(scope) or self._app)(scope, limited, noting_status)
        except asyncio.CancelledError:
            pass  # cut off at shutdown, which deserves no traceback
        except Exception as error:
            # Its message may quote a user, so the log has only its kind and its place.
            frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
            logger.error("%s failed with %s at\n%s", route, type(error).__name__, frames)
            if status is None:
                failed = refusal(500, "The server failed; its log has the cause.")
                await failed(scope, receive, noting_status)
        self._metrics.count_request(route, status or 500, time.perf_counter() - start)

    def _stop(self, scope: Scope) -> Response | None:
        """The answer to a request that may not pass."""
        headers, path = dict(scope["headers"]), scope["path"]
        if not self._access.answers_to(headers.get(b"host", b"").decode("latin-1")):
            return not_allowed("Another name in the Host header", "allow_host", 400)
        if scope["method"] != "GET" and path in _WRITES and _is_from_another_site(headers):
            return refusal(403, "A web page from another origin may not write; use your backend.")
        is_page = path in self._pages or (self._pages and path.startswith(f"{DOCS_FILES}/"))
        if is_page or self._access.admits(headers.get(b"authorization", b"")):
            return None
        if path == "/health" and b"authorization" not in headers:  # a load balancer's probe
            return JSONResponse({"status": "ok"})
        return refusal(401, _NO_KEY, {"WWW-Authenticate": "Bearer"})


def _is_from_another_site(headers: Mapping[bytes, bytes]) -> bool:
    """Browsers name the page's origin in every write, and other programs name none."""
    origin = headers.get(b"origin")
    is_own = origin is None or origin.partition(b"://")[2] == headers.get(b"host")
    return not is_own or headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site")


def not_allowed(what: str, keyword: str, status: int = 403) -> Response:
    with called_from("shell"):  # where the operator starts the server
        flag = option(keyword)
    return refusal(status, f"{what} needs a server that was started with {flag}.")
