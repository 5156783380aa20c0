"""Each placement on a shop whose answers are planted."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

import kgrec_dpao as kg
from kgrec_dpao.data.attributes.catalogue import NO_VALUE, SOLD_OUT
from kgrec_dpao.data.io.database import write_database
from kgrec_dpao.data.io.urls import public_name
from kgrec_dpao.errors import UnknownId, UsageError
from tests.inference.support import GOODS, PARTNERS, grocer, grocer_run

pytestmark = pytest.mark.slow
EVERY = set(GOODS["item"])


@pytest.fixture(params=["pop", "itemknn", "bpr"])
def run(request):
    return grocer_run(request.param)


def kinds(table):
    return [item.partition("-")[0] for item in table["item"]]


def bought_by(user):
    return set(grocer().query("user == @user")["item"])


def test_substitutes_are_of_one_kind_and_complements_of_the_other(run):
    for kind, partner in PARTNERS.items():
        assert kinds(run.similar(f"{kind}-0", 3)) == [kind] * 3
        together = run.together(f"{kind}-0", 3)
        assert kinds(together) == [partner] * 3  # and not the milk that everyone buys
        assert set(together["source"]) == {"baskets"}
    whole = run.together("pasta-0", 99)
    assert set(whole["item"]) == EVERY - {"pasta-0"}
    assert whole["source"].iloc[-1] == "popular"


def test_a_cart_is_completed_and_never_listed(run):
    cart = ["pasta-0", "pasta-1", "milk-0"]
    guest = run.recommend(cart=cart, k=99, pin="pasta-0@1")
    assert kinds(guest)[:3] == ["sauce"] * 3
    assert set(guest["item"]) == EVERY - set(cart)
    assert guest.iloc[0][["user", "source"]].tolist() == ["new", "baskets"]
    for number in range(4):  # customers keep to their own brand
        own = run.recommend(f"user-{number * 5}", 99, cart=cart)
        assert own["item"][0] == f"sauce-{number}"
        assert set(own["item"]) == EVERY - set(cart)


def test_a_cart_of_unknown_items_gets_popular_ones_and_a_warning(caplog):
    listed = grocer_run("pop").recommend(cart="typo", k=1)
    assert listed[["item", "source"]].values.tolist() == [["milk-0", "popular"]]
    assert "'typo'" in caplog.text


def test_buy_again_and_new_for_you_part_the_catalogue(run):
    again, new = (run.recommend("user-1", 99, placement=x) for x in ("buy-again", "new-for-you"))
    assert set(again["item"]) == bought_by("user-1")
    assert set(new["item"]) == EVERY - bought_by("user-1")
    with pytest.raises(UsageError, match="itself decides"):
        run.recommend("user-1", placement="buy-again", include_seen=False)


def test_without_repeats_buy_again_goes_by_counts():
    rows = [("ann", item, day) for day, item in enumerate("abbbcc")] + [("bo", "d", 1)]
    ckg = kg.build_ckg(pd.DataFrame(rows, columns=["user", "item", "time"]), split="none")
    listed = kg.train(ckg, "pop").recommend("ann", placement="buy-again")
    assert listed["item"].tolist() == [*"bca"]


def test_an_audience_is_of_those_who_buy_its_like_and_has_no_guest_or_erased_user(run):
    buyers = set(grocer().query("item == 'pasta-0'")["user"]) - {""}
    assert set(run.audience("pasta-0", 5)["user"]) <= buyers
    others = run.audience("pasta-0", 999, include_buyers=False)["user"].tolist()
    assert set(others) == set(run.ckg.users) - buyers
    of_its_buyers = {"tea-0", "soap-0"}
    assert all(of_its_buyers & bought_by(user) for user in others[:5])
    assert not any(of_its_buyers & bought_by(user) for user in others[-20:])
    assert "" not in run.ckg.users
    rest = run.forget(others[0]).audience("pasta-0", 999, never=others[1])["user"]
    assert set(rest) == set(run.ckg.users) - set(others[:2])


def test_a_dislike_keeps_a_user_out_of_an_audience_and_ratings_have_complements():
    rows = [(f"u{n}", item, 5) for n in range(6) for item in ("ab" if n < 4 else "cd")]
    log = pd.DataFrame([*rows, ("u5", "a", 1)], columns=["user", "item", "rating"])
    run = kg.train(kg.build_ckg(log.assign(time=range(13)), min_rating=4, split="none"), "pop")
    assert run.audience("a")["user"].tolist() == ["u4"]
    assert run.together("c", 1)[["item", "source"]].values.tolist() == [["d", "baskets"]]
    assert run.similar("c", 1)["item"].tolist() == ["d"]


def test_an_unknown_user_is_an_error_or_gets_what_is_trending():
    old = [(f"u{n}", "classic", "2023-01-01") for n in range(30)]
    new = [(f"u{n}", "craze", "2024-01-01") for n in range(20)]
    log = pd.DataFrame(old + new, columns=["user", "item", "date"])
    run = kg.train(kg.build_ckg(log, split="none"), "pop")
    with pytest.raises(UnknownId):
        run.recommend("typo")
    listed = run.recommend(["typo", "u25"], 1, allow_unknown=True)[["user", "item", "source"]]
    assert listed.values.tolist() == [["typo", "craze", "popular"], ["u25", "craze", "model"]]


@pytest.mark.parametrize("method", ["similar", "together", "audience"])
def test_all_items_get_the_lists_that_each_gets_alone(method):
    ask = getattr(grocer_run("itemknn"), method)
    whole, lead = ask(k=3), "item" if method == "audience" else "anchor"
    assert set(whole[lead]) == EVERY
    for item in ("milk-0", "tea-2"):
        own = whole[whole[lead] == item].drop(columns=lead).reset_index(drop=True)
        pd.testing.assert_frame_equal(own, ask(item, 3))


def test_each_list_has_its_reason():
    run = grocer_run("itemknn")

    def first(method, *arguments, **controls):
        return method(*arguments, k=1, reasons=True, **controls)["reason"][0]

    assert first(run.similar, "tea-0") == "Like Tea 0, also in Tea."
    assert first(run.together, "tea-0") == "People often chose this one together with Tea 0."
    assert first(run.recommend, cart=["tea-0", "milk-0"]).endswith("together with Tea 0.")
    again = first(run.recommend, "user-1", placement="buy-again", only="milk-0")
    assert again == "Because you chose this one 12 times before, about every week."
    best = run.recommend("user-1", 1)["item"][0]
    assert first(run.recommend, "user-1") == run.explain("user-1", best)["sentence"]
    assert first(run.audience, "tea-0").startswith("Because they chose this one")
    assert "points to this one" in first(run.audience, "tea-0", include_buyers=False)
    assert first(run.recommend, "who", allow_unknown=True) == "A popular choice."
    assert first(run.recommend, "user-1", pin="tea-0@1") == "Promoted."
    moved = run.update(items=pd.DataFrame({"item": ["tea-0"], "category": ["Gifts"]}))
    assert "also in Tea" not in first(moved.similar, "tea-0")


@pytest.mark.parametrize("name", ["itemknn", "bpr"])
def test_live_events_reach_every_list_of_their_user_and_no_other(name):
    stored = grocer_run(name)
    run, item = kg.Run(replace(stored.state)), min(EVERY - bought_by("user-1"))
    own = run.state.recommender
    both = own.audiences.with_history({"user-1": [item], "newcomer": [item]}, None)
    live = {user: both.events().of_users(np.array([row])) for row, user in enumerate(both.ids)}
    own.recent = lambda ids: {user: live[user] for user in ids if user in live}
    lists = run.recommend(["user-2", "newcomer", "user-1"], 99, placement="new-for-you")
    by_user = {user: rows["item"].tolist() for user, rows in lists.groupby("user")}
    assert by_user["user-2"] == [*stored.recommend("user-2", 99, include_seen=False)["item"]]
    assert set(by_user["newcomer"]) == EVERY - {item}
    assert set(by_user["user-1"]) == EVERY - bought_by("user-1") - {item}
    assert [*run.recommend("newcomer", placement="buy-again")["item"]] == [item]
    assert item not in set(run.similar("milk-0", 99, user="user-1", include_seen=False)["item"])
    assert own.history("newcomer", 5)[0]["item"] == item
    if name == "itemknn":
        visit = stored.recommend("user-1", history=[item])
        assert run.recommend("user-1")["item"].equals(visit["item"])
        assert run.score([("user-1", visit["item"][0])])["score"][0] == visit["score"][0]
        assert run.explain("user-1", "tea-0") == stored.explain("user-1", "tea-0", history=[item])


def test_a_refresh_keeps_the_other_relations_and_changes_its_own():
    run = kg.Run(replace(grocer_run("pop").state))
    own, teas = run.state.recommender, {f"tea-{n}" for n in range(4)}

    def passing():
        return set(run.recommend("user-1", 99, where="category=Tea")["item"])

    assert passing() == teas
    read = own.attributes.named("category")
    own.refresh({SOLD_OUT: pd.Series({"tea-0": "1", "tea-1": NO_VALUE})})
    assert own.attributes.named("category") is read
    own.refresh({"category": pd.Series({"milk-0": "Tea"})})
    assert passing() == teas - {"tea-0"} | {"milk-0"}
    assert np.isfinite(run.audience("tea-0")["score"]).all()  # for when it is back


def test_evaluate_scores_each_placement_on_held_out_events_alone(answer):
    grocer_run("itemknn").save("run")
    rows = answer("evaluate", "run", "--placements", "-k", 3, "--max-users", 40)["placements"]
    scores = pd.DataFrame(rows).set_index("placement")
    assert {"for-you", "buy-again", "customer's cart", "audience"} < set(scores.index)
    audience = scores.loc["audience"]
    assert audience["score"] - audience["rule_score"] > audience["margin"] > 0

    # Two items that meet only in the test part, and in every basket of it.
    past = [(f"u{n}", item, "2024-01-01") for n in range(12) for item in ("abc", "def")[n % 2]]
    later = [(f"u{n}", item, "2024-02-01") for n in range(12) for item in "yz"]
    early = [("v", "y", "2024-01-01"), ("w", "z", "2024-01-01")]
    log = pd.DataFrame(past + early + later, columns=["user", "item", "date"])
    run = kg.train(kg.build_ckg(log, test_from="2024-02-01"), "pop")
    assert run.together("y", 1)["item"].tolist() == ["z"]
    scores = run.evaluate_placements(1).set_index("placement")
    assert (
        scores.loc[["together", "guest's cart"], ["score", "cases"]].values.tolist()
        == [[0, 12]] * 2
    )
    with pytest.raises(UsageError, match="holds no events out"):
        kg.train(run.ckg.unsplit(), "pop").evaluate_placements()
    strangers = log.assign(user=log["user"].where(log["date"] < "2024-02", "new-" + log["user"]))
    with pytest.raises(UsageError, match="users with a past"):
        kg.train(kg.build_ckg(strangers, test_from="2024-02-01"), "pop").evaluate_placements()


def test_a_final_run_is_scored_on_later_baskets(answer, kgrec):
    log = grocer()
    is_later = log["time"] >= "2024-03-11"
    kg.train(kg.build_ckg(log[~is_later], GOODS, repeats=True), "pop", final=True).save("run")
    log.to_csv("all.csv", index=False)  # an export may overlap with what the run has
    asked = "evaluate", "run", "--placements", "--interactions", "all.csv", "-k", 3
    scores = pd.DataFrame(answer(*asked)["placements"]).set_index("placement")
    baskets = log[is_later & (log["user"] != "")]["order_id"].nunique()
    assert scores.loc["together", "cases"] == scores.loc["guest's cart", "cases"] == baskets
    assert scores.loc["customer's cart", "score"] > 0.8
    assert "guest's cart" in kgrec(*asked, "--max-users", 3).stdout


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return "sqlite:///shop.db" if request.param == "sqlite" else request.getfixturevalue("postgres")


def test_lists_replace_a_tables_rows_all_at_once(url, answer, kgrec):
    name = 'x"; DROP TABLE y; -- 100%s :k.z'
    goods = GOODS.assign(title=GOODS["title"] + "'); --")
    run = kg.train(kg.build_ckg(grocer(), goods), "pop")
    run.save("run")
    engine, target = sa.create_engine(url, poolclass=sa.NullPool), f"{url}#{name}"

    def stored():
        return pd.read_sql(sa.Table(name, sa.MetaData(), autoload_with=engine).select(), engine)

    ask = "together", "run", "--all", "--out", target
    assert answer(*ask, "-k", 2)["out"] == public_name(target)
    first = run.together(k=2)
    assert stored().values.tolist() == first.values.tolist()
    assert "--force" in kgrec(*ask).stderr
    assert "other columns" in kgrec("audience", "run", "--all", "--out", target, "--force").stderr

    def failing():
        yield first[:1]
        assert len(stored()) == len(first)  # a reader, meanwhile
        raise KeyboardInterrupt

    for table in (target, f"{url}#never"):
        with pytest.raises(KeyboardInterrupt):
            write_database(failing(), table, force=True)
    assert len(stored()) == len(first)
    assert not sa.inspect(engine).has_table("never")
    answer(*ask, "-k", 1, "--force")
    assert len(stored()) == len(GOODS)
