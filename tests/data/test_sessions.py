"""The split by session, and scoring on sessions that no model has seen."""

import numpy as np
import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.data.splits.sessions import continued_cases
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.graph.windows import with_validation_part

N_ITEMS = 20


def clicks(n_sessions=200, length=5):
    """A session an hour, each of which walks round a circle of items from a start of its own."""
    session, step = np.divmod(np.arange(n_sessions * length), length)
    return pd.DataFrame(
        {
            "session_id": [f"s{n}" for n in session],
            "item": [f"i{n}" for n in (7 * session + step) % N_ITEMS],
            "time": pd.Timestamp("2024-03-01") + pd.to_timedelta(60 * session + step, "min"),
        }
    )


def users_of(ckg, part):
    return set(ckg.users.ids(getattr(ckg, part)[:, 0]))


def cases_of(ckg, part):
    task = held_out_part(ckg, part)
    return {
        ckg.users[user]: (
            [*ckg.items.ids(task.histories.of_users(np.array([user])).items)],
            [*ckg.items.ids(task.relevant[[user]].indices)],
        )
        for user in task.users
    }


@pytest.mark.parametrize(
    "options", [{}, {"split": "session"}, {"test_from": "2024-03-08 12:02"}], ids=str
)
def test_the_latest_sessions_are_held_out_whole(options):
    ckg = kg.build_ckg(clicks().sample(frac=1, random_state=0), **options)
    assert users_of(ckg, "test") == {f"s{n}" for n in range(180, 200)}
    assert users_of(ckg, "train") >= {f"s{n}" for n in range(160)}
    assert "s179" in users_of(ckg, "valid")
    assert not users_of(ckg, "train") & users_of(ckg, "valid")


def test_running_numbers_order_the_sessions_of_a_log_without_dates():
    log = clicks().assign(session_id=np.arange(1000) // 5, time=np.arange(1000) % 5)
    assert users_of(kg.build_ckg(log), "test") == {str(n) for n in range(180, 200)}
    whole = with_validation_part(kg.build_ckg(log, split="none"))
    assert users_of(whole, "valid") == {str(n) for n in range(180, 200)}


@pytest.mark.parametrize("part", ["valid", "test"])
def test_a_case_is_the_start_of_a_session_and_the_click_that_follows(part):
    log = clicks()
    cases, sessions = cases_of(kg.build_ckg(log), part), log.groupby("session_id")["item"].agg(list)
    assert len(cases) == 20
    assert {len(history) for history, _ in cases.values()} == {1, 2, 3, 4}
    for session, (history, wanted) in cases.items():
        assert history + wanted == sessions[session][: len(history) + 1]


def test_a_click_again_is_to_be_found_only_with_repeats():
    log = clicks(length=2).assign(item=lambda log: "i" + (log.index // 2 % N_ITEMS).astype(str))
    assert cases_of(kg.build_ckg(log), "test") == {}
    assert cases_of(kg.build_ckg(log, repeats=True), "test")["s199"] == (["i19"], ["i19"])


def test_visits_without_a_user_are_learned_from_and_a_customer_keeps_their_past():
    log = clicks()
    log["user"] = log["session_id"].map({"s0": "ann", "s199": "ann"})
    ckg = kg.build_ckg(log, split="session", repeats=True)
    assert (len(ckg.users), ckg.guests) == (199, None)
    cases = cases_of(ckg, "test")
    history, wanted = cases["ann"]
    assert len(cases) == 20
    assert len(history) > 5
    assert history + wanted == [*log["item"][log["user"] == "ann"]][: len(history) + 1]
    run = kg.train(ckg, "pop").update(log)
    assert len(run.ckg.known_events()) == len(log)


@pytest.mark.parametrize("history", ["i3 i4 i3", "i3|i4|i3", '["i3", "i4", "i3"]'])
def test_given_histories_are_scored_on_their_own_next_items(history, tmp_path):
    given = {"session_id": ["s0", "s0"], "history": [history, "i9"], "target": ["i4", "i1"]}
    pd.DataFrame(given).to_csv(path := tmp_path / "test.csv", index=False)
    ckg = kg.build_ckg(clicks(), test=path, repeats=True, save_spec=tmp_path / "spec.yaml")
    assert cases_of(ckg, "test") == {
        "test s0": (["i3", "i4", "i3"], ["i4"]),
        "test s0 #2": (["i9"], ["i1"]),
    }
    assert users_of(ckg, "valid") == {f"s{n}" for n in range(180, 200)}
    again = kg.build_ckg(clicks(), test=path, repeats=True, spec=tmp_path / "spec.yaml")
    assert again.fingerprint == ckg.fingerprint
    with pytest.raises(kg.KgrecError, match="1 test cases is in their history"):
        kg.build_ckg(clicks(), test=path)


def test_sessions_without_a_next_event_are_refused():
    with pytest.raises(kg.KgrecError, match="two moments"):
        kg.build_ckg(clicks(length=1), split="session")


def test_models_choose_for_unseen_sessions_or_refuse_them():
    ckg = kg.build_ckg(clicks(400))
    run = kg.train(ckg, "lightgcn", epochs=10, dim=32, depth=1)
    scores = run.evaluate(k=1)
    assert min(scores["valid"]["recall@1"], scores["test"]["recall@1"]) > 0.6
    assert scores["counts"]["test"]["evaluated_users"] == 40
    assert kg.train(ckg, "ease").evaluate(k=2)["test"]["recall@2"] > 0.8
    for name, dpao in (("bpr", False), ("lightgcn", True)):
        with pytest.raises(kg.KgrecError, match="unseen sessions"):
            kg.train(ckg, name, dpao)


def test_the_cases_of_one_session_are_learned_as_that_session():
    cases = pd.DataFrame(
        {
            "history": ["i1 i2 i3", "i1 i2", "i1", "i1", "i2"],
            "target": ["i4", "i3", "i2", "i2", "i1"],
        }
    ).rename_axis("case_id")
    ckg = kg.build_ckg(clicks(), valid=cases.reset_index(), test=cases.reset_index(), repeats=True)
    assert len(cases_of(ckg, "valid")) == len(cases_of(ckg, "test")) == 5
    for data, n_parts in ((ckg.training_graph(True), 1), (ckg.unsplit().training_graph(), 2)):
        sizes = data.histories.sizes[data.histories.sizes < 5]
        assert sorted(sizes[sizes > 0]) == sorted([2, 2, 4] * n_parts)
        assert len(data.histories) == len(data.pairs) == 1000 + 8 * n_parts
    kg.train(ckg, "ease", final=True, out="run")
    assert len(kg.load_run("run").ckg.known_events()) == 1016
    assert len(continued_cases(*np.zeros((2, 0), np.int32))) == 0


def test_later_sessions_tell_two_runs_apart():
    log = clicks(300)
    log.loc[1499, "item"] = "a novelty"
    ckg = kg.build_ckg(log[:1000])
    runs = [kg.train(ckg, "ease"), kg.train(ckg, "pop")]
    result = kg.evaluate(runs, log[500:], k=2)
    assert (result["counts"]["evaluated_users"], result["refused"]) == (120, True)
    assert result["runs"][0]["test"]["recall@2"] > 0.8
    with pytest.raises(kg.KgrecError, match="No session"):
        kg.evaluate(runs, log[:500])


@pytest.mark.slow
def test_auto_blends_and_ranks_for_unseen_sessions():
    run = kg.train(
        kg.build_ckg(clicks(1500), repeats=True), "auto", epochs=3, dim=16, temperature=0.1
    )
    assert run.record["second_stage"]["users"] == 150
    assert run.evaluate(k=1)["test"]["recall@1"] > 0.7
    assert run.recommend(history=["i3", "i4"], k=1)["item"].tolist() == ["i5"]
