"""Listening on a port."""

import asyncio
import logging
import socket
from ipaddress import ip_address

import uvicorn
from starlette.middleware.trustedhost import TrustedHostMiddleware

from kgrec_dpao.errors import DataError
from kgrec_dpao.runs.run import Run
from kgrec_dpao.serving.app import make_app

logger = logging.getLogger(__name__)
_SHUTDOWN_SECONDS = 3  # for open requests to end after SIGTERM or Ctrl-C


def serve_run(run: Run, host: str, port: int) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise DataError(
            f"Cannot listen on {host}:{port} ({error.strerror}); choose another --host or --port."
        ) from error
    app, (address, port, *_) = make_app(run), listener.getsockname()
    if family == socket.AF_INET and ip_address(address).is_loopback:
        # Or any web page could read the answers, by pointing a name of its own at this address.
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", host, address])
    logger.info("Serving on http://%s:%d", f"[{address}]" if ":" in address else address, port)
    logging.getLogger("kgrec_dpao").setLevel(logging.ERROR)  # warnings go into the answers
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, timeout_graceful_shutdown=_SHUTDOWN_SECONDS
    )
    logging.getLogger("uvicorn.error").addFilter(_is_no_cancellation)
    with listener:
        uvicorn.Server(config).run([listener])


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """A request that is cut off at shutdown deserves no traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
