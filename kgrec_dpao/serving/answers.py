"""A list as it leaves the server: with an id, and noted in the log of what was shown."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import to_json
from starlette.responses import Response

from kgrec_dpao.inference.ids import as_id
from kgrec_dpao.live.events import spelled_as
from kgrec_dpao.live.store import Row
from kgrec_dpao.serving.served import Served


class Shown(NamedTuple):
    served: Served
    user: str | None
    rows: list[Row]


def answer(key: str, lists: Sequence[Shown], warnings: Sequence[str] = ()) -> Response:
    """Outside an experiment the body is the command's JSON, and only a header has the id."""
    about, rows = {"id": secrets.token_hex(12)}, list[Row]()
    for served, user, own in lists:
        live, user = served.live, user and spelled_as(served.run.ckg.users, as_id(user))
        arm = live.split.arm_of(user).name if live.split and user else None
        shown = {"answer": about["id"], "route": key, "run_id": served.run_id, "arm": arm}
        live.log(shown | {"user_id": user or None, "items": [row["item"] for row in own]})
        rows += [row | {"arm": arm} for row in own] if arm and len(lists) > 1 else own
        about |= {"arm": arm} if arm and len(lists) == 1 else {}
    body = {key: rows, "warnings": [*dict.fromkeys(warnings)]} | (about if live.split else {})
    headers = {"X-Answer-Id": about["id"]} | ({"X-Arm": about["arm"]} if "arm" in about else {})
    return Response(to_json(body), 200, headers, "application/json")
