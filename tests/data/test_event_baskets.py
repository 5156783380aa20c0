"""Baskets, guests and money."""

import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.graph.windows import with_validation_part
from tests.data.logs import log_of
from tests.support import drifting_log

pytestmark = pytest.mark.slow
HEADER = "user item day order_id qty price"
LOG = log_of(
    HEADER,
    "ann,tea,1,A,2,3 ann,jam,1,A,1,4 ann,oil,2,B,1,9 ,pen,1,C,1,1 ,ink,1,C,5,2 "
    "ann,rye,3,D,1,2 ann,fig,3,D,1,6 ,fig,3,E,1,6 ,nut,3,E,1,1",
)


def baskets(ckg):
    return sorted(
        " ".join(sorted(ckg.items.ids(row.nonzero()[0]))) for row in ckg.baskets().toarray()
    )


def test_a_graph_keeps_baskets_guests_and_values():
    kg.build_ckg(LOG, split="none", save_spec="spec.yaml").save("shop")
    ckg = kg.load_ckg("shop")
    assert list(ckg.users) == ["ann"]
    assert baskets(ckg) == ["fig nut", "fig rye", "ink pen", "jam tea", "oil"]
    assert (ckg.events.train.values.sum(), ckg.guests.train.values.sum()) == (27, 18)
    assert ckg.provenance["warnings"] == []
    assert kg.build_ckg(LOG, split="none", spec="spec.yaml").fingerprint == ckg.fingerprint


def test_guests_of_the_held_out_days_are_held_out():
    ckg = kg.build_ckg(LOG, valid_from="2024-03-02", test_from="2024-03-03")
    assert baskets(ckg) == ["ink pen", "jam tea"]
    assert ckg.training_graph().guests.binary.shape == (1, 5)
    assert len(baskets(ckg.unsplit())) == 5


def test_an_update_takes_baskets_and_guests_once():
    day = log_of(HEADER, "bo,tea,4,F,1,3 bo,oat,4,F,1,1 ,oat,4,G,1,1 ,soy,4,G,1,2 ,nut,4,E,-1,1")
    run = kg.train(kg.build_ckg(LOG, split="none"), "itemknn").update(day).update(day)
    assert list(run.ckg.users) == ["ann", "bo"]
    assert baskets(run.ckg) == ["fig", "fig rye", "ink pen", "jam tea", "oat soy", "oat tea", "oil"]
    assert set(run.recommend(k=1)["user"]) == {"ann", "bo"}


def test_a_row_without_a_user_needs_a_basket_of_its_own():
    for log in (LOG.drop(columns="order_id"), LOG.replace({"order_id": {"C": "A"}})):
        with pytest.raises(DataError, match="row 4"):
            kg.build_ckg(log)


def test_customer_zero_may_stand_for_guests():
    log = log_of("user item order_id", "0,a,1 0,b,2 0,c,3 1,a,4 1,b,4 2,a,5")
    assert "guest_id=0" in kg.build_ckg(log, split="none").provenance["warnings"][0]
    assert list(kg.build_ckg(log, split="none", guest_id=0).users) == ["1", "2"]
    assert kg.build_ckg(log, split="none", guest_id="none").provenance["warnings"] == []
    many = pd.concat([log, log[:3].assign(order_id="9")])
    assert list(kg.build_ckg(many, split="none").users) == ["1", "2"]


def test_without_a_column_a_moment_is_a_basket():
    ckg = kg.build_ckg(LOG[LOG["user"] != ""].drop(columns="order_id"), split="none")
    assert baskets(ckg) == ["fig rye", "jam tea", "oil"]


@pytest.mark.parametrize("model", ["pop", "trending", "itemknn", "rp3beta", "ease"])
def test_guests_teach_what_goes_together(model):
    guests = " ".join(f",{item},1,g{n},1,1" for n in range(5) for item in ("tea", "zest"))
    log = log_of(HEADER, f"ann,tea,1,A,1,1 bo,tea,1,B,1,1 bo,jam,1,B,1,1 {guests}")
    ckg = kg.build_ckg(log, split="none")
    runs = kg.train(ckg, model), kg.train(ckg, model, use_guests=False)
    assert [run.recommend("ann", k=1)["item"][0] for run in runs] == ["zest", "jam"]


def test_hits_are_weighed_by_their_value():
    rows = "ann,tea,1,A,1,1 bo,fig,1,B,1,1 bo,oil,2,C,1,1 ann,fig,3,D,3,2 ann,rye,3,D,1,2"
    ckg = kg.build_ckg(log_of(HEADER, rows), valid_from="2024-03-02", test_from="2024-03-03")
    scores = kg.train(ckg, "pop").evaluate(1)["test"]
    assert (scores["recall@1"], scores["value_recall@1"]) == (0.5, 0.75)


def test_later_events_are_weighed_by_their_value():
    past = log_of(HEADER, "ann,tea,1,A,1,1 bo,fig,1,B,1,1 bo,oil,2,C,1,1 cy,fig,2,D,1,1")
    run = kg.train(kg.build_ckg(past, split="none"), "pop")
    later = log_of(HEADER, "ann,fig,3,E,2,2 ann,fig,4,F,1,2 ann,oil,3,E,1,2")
    scores = kg.evaluate([run, run], later, k=1, metric="value_recall@1")["runs"][1]["test"]
    assert (scores["recall@1"], scores["value_recall@1"]) == (0.5, 0.75)
    with pytest.raises(UsageError, match="no prices"):
        kg.evaluate([run, run], later.assign(price=0), metric="value_recall@1")


def test_models_are_stopped_and_compared_by_value():
    log = drifting_log().assign(price=lambda log: log["item"].str[-1].astype(int) ** 3 + 1)
    ckg, metric = kg.build_ckg(log, value_col="price"), "value_recall@10"
    run = kg.train(ckg, "lightgcn", epochs=1, monitor=metric)
    valid = run.record["metrics"]["valid"]
    assert valid[metric] != valid["recall@10"]
    expected = kg.train(ckg, "pop").evaluate(10)["test"][metric]
    [row] = kg.compare(ckg, ["pop"], metric=metric).results["models"]
    assert row["score"] == pytest.approx(expected)
    free = kg.build_ckg(drifting_log())
    with pytest.raises(UsageError, match="value_col"):
        kg.compare(free, ["pop"], metric=metric)
    with pytest.raises(UsageError, match="value_col"):
        kg.train(free, "lightgcn", monitor=metric)


def test_validation_leaves_out_guests_who_mislead():
    customers = [
        f"u{n},tea,1,a{n},1,1 u{n},jam,{1 if n < 3 else 2},a{n}{n > 2},1,1" for n in range(20)
    ]
    guests = [f",{item},1,g{n},1,1" for n in range(9) for item in ("pen", "ink")]
    ckg = kg.build_ckg(log_of(HEADER, " ".join(customers + guests)), valid_from="2024-03-02")
    assert kg.train(ckg, "pop").record["chosen_settings"] == {"use_guests": False}


def test_a_validation_part_made_later_keeps_baskets_whole_and_hides_its_guests():
    ckg = with_validation_part(kg.build_ckg(LOG, split="none"))
    assert baskets(ckg) == ["ink pen", "jam tea", "oil"]
