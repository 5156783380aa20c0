import asyncio
from dataclasses import replace
from unittest.mock import Mock

import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.serving import batching
from kgrec_dpao.serving.batching import MOST_AT_ONCE, Batcher
from tests.support import with_markup

CKG = with_markup()
NEWCOMER, *USERS = list(CKG.users)[:4]


@pytest.fixture(scope="module")
def run():
    parts = {name: getattr(CKG, name) for name in ("train", "valid")}
    ckg = replace(CKG, **{name: pairs[pairs[:, 0] != 0] for name, pairs in parts.items()})
    return kg.train(ckg, "kgin", epochs=2)


def together(recommender, requests):
    async def ask():
        return await asyncio.gather(
            *(batcher.list_for(recommender, *request) for request in requests)
        )

    batcher = Batcher()
    return asyncio.run(ask())


def test_requests_share_a_pass_and_get_the_lists_that_they_would_alone(run):
    recommender = Mock(wraps=run.state.recommender, ckg=run.ckg)
    requests = [(user, k) for user in [*USERS, USERS[0]] for k in (2, 5)]
    for (user, k), rows in zip(requests, together(recommender, requests), strict=True):
        alone = run.recommend(user, k)
        pd.testing.assert_frame_equal(pd.DataFrame(rows), alone, check_dtype=False, rtol=1e-5)
    assert recommender.recommend.call_count == 2


def test_after_a_warning_each_must_ask_alone_but_after_an_unknown_id_only_one(run):
    assert together(run.state.recommender, [(USERS[0], 3), (NEWCOMER, 3)]) == [None, None]
    known, unknown = together(run.state.recommender, [(USERS[0], 3), ("nobody", 3)])
    assert (len(known), unknown) == (3, None)


def test_a_crowd_overflows_into_the_queue(run):
    lists = together(run.state.recommender, [(USERS[0], 3)] * (MOST_AT_ONCE + 2))
    assert [rows is None for rows in lists] == [False] * MOST_AT_ONCE + [True] * 2


def test_after_a_slow_pass_the_next_waits_for_those_who_come_back(run, monkeypatch):
    async def ask(user, times, late=0):
        for _ in range(times):
            for _ in range(late):  # turns of the event loop
                await asyncio.sleep(0)
            await batcher.list_for(recommender, user, 3)

    async def crowd():
        await asyncio.gather(ask(USERS[0], 2), ask(USERS[1], 2), ask(USERS[2], 1, late=9))

    def slow(users, *rest):
        sizes.append(len(users))
        clock.monotonic.return_value += 1
        return run.state.recommender.recommend(users, *rest)

    clock, sizes = Mock(**{"monotonic.return_value": 0}), []
    monkeypatch.setattr(batching, "time", clock)
    monkeypatch.setattr(batching, "_LONGEST_PAUSE", 0.2)
    batcher, recommender = Batcher(), Mock(recommend=slow, ckg=run.ckg)
    asyncio.run(crowd())
    assert sizes == [2, 3]
