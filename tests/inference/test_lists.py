"""Lists for new users, filters, new items, similar items and embeddings."""

import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import kgrec_dpao as kg
from kgrec_dpao.data.datasets.demo import demo_tables
from kgrec_dpao.graph.builders import demo_ckg
from kgrec_dpao.testing.graphs import build, two_tastes
from tests.inference.support import blended
from tests.support import tastes_run

pytestmark = pytest.mark.slow
FILMS = demo_tables()[1].set_index("item")


@cache
def films_run():
    return kg.train(demo_ckg(), "kgin", epochs=5)


def parities(items):
    return {int(item.removeprefix("item-")) % 2 for item in items}


@pytest.mark.parametrize("name", ["kgin", "kgat", "lightgcn", "ease", "itemknn", "gfcf", "auto"])
def test_a_new_user_gets_their_taste_from_a_moved_run(name, answer):
    tastes_run(name).save("run")
    shutil.move("run", "moved")
    history = [*(f"item-{n}" for n in range(1, 17, 2)), "unheard-of"]  # as long as known users' are
    found = answer("recommend", "moved", *(f"--history={item}" for item in history), "-k", 5)
    items = [row["item"] for row in found["recommendations"]]
    assert parities(items) == {1}
    assert not set(items) & set(history)
    assert "unheard-of" in found["warnings"][0]
    assert items == tastes_run(name).recommend(history=history, k=5)["item"].tolist()
    assert parities(tastes_run(name).similar("item-2", 3)["item"]) == {0}


@pytest.mark.parametrize("name", ["kgin", "kgat", "lightgcn", "ngcf"])
def test_a_known_user_encoded_as_a_new_one_has_their_own_vector(name):
    recommender = tastes_run(name).state.recommender
    users, items = (
        torch.tensor(x, dtype=torch.long) for x in recommender.data.interactions.nonzero()
    )
    encoder, n_users = recommender.stored.encoder, recommender.data.n_users
    layers = encoder.encode_new(encoder.layers[0][:n_users], items + n_users, users, 2 + 0 * users)
    vectors = encoder.pooled(layers, encoder.depths[:n_users])
    torch.testing.assert_close(vectors.numpy(), recommender.scorer.users)


@pytest.mark.parametrize("state", ["structure", "embedding", "both"])
def test_the_agent_chooses_a_new_users_depth(state):
    run = kg.train(
        two_tastes(), "lightgcn", True, state=state, fallback=False, final_fit=False, rounds=2
    )
    depths, recommender = torch.tensor(run.depths()["depth"][:80].to_numpy()), run.state.recommender
    assert len(depths.unique()) > 1
    chosen = recommender.inductive_scorer.fold_in(recommender.data.histories)[1]
    assert len(set(chosen.tolist())) > 1
    assert set(chosen.tolist()) <= set(depths.tolist())


def test_a_file_of_histories_with_one_that_is_unusable(answer):
    tastes_run("kgin").save("run")
    Path("new.csv").write_text(
        "My export\n\nCustomer;SKU\nzoe;item-0\nzoe;item-0\nal;gone\nzoe;item-2\n"
    )
    answer("recommend", "run", "--histories", "new.csv", "-k", 2, "--out", "lists.parquet")
    lists = pd.read_parquet("lists.parquet")
    assert (
        lists[["user", "source"]].to_numpy().tolist()
        == [["zoe", "model"]] * 2 + [["al", "popular"]] * 2
    )
    alone = tastes_run("kgin").recommend(history=["item-0", "item-2"], k=2)
    assert lists["item"][:2].tolist() == alone["item"].tolist()
    assert set(tastes_run("kgin").recommend(history=[])["source"]) == {"popular"}


def test_filters_take_from_the_same_order(answer):
    films_run().save("run")
    order = films_run().recommend("alice", 400)["item"]
    is_wanted = FILMS["genre"].isin(["Comedy", "Western"]) & (FILMS["country"] == "Japan")
    first, *rest = order[order.map(is_wanted)]
    facts = "--where=Genre=comedy", "--where=genre = Western", "--where=country=Japan"
    found = answer("recommend", "run", "--user", "alice", *facts, "--never", first, "-k", 400)
    assert [row["item"] for row in found["recommendations"]] == rest

    Path("stock.csv").write_text("\n".join([order[30], order[7], "sold-out"]))
    found = answer("recommend", "run", "--user", "alice", "--only-from", "stock.csv")
    assert [row["item"] for row in found["recommendations"]] == [order[7], order[30]]
    assert "sold-out" in found["warnings"][0]


@pytest.mark.parametrize("name", ["kgin", "kgat", "auto"])
def test_a_new_item_ranks_higher_for_the_fans_of_its_twin(name):
    run = blended(tastes_run(name))
    twin = pd.DataFrame([["n", "shelf", "shelf-1"]], columns=["head", "relation", "tail"])
    run.with_items(triples=twin).save("more")
    grown = kg.load_run("more")
    lists = grown.recommend(k=41)
    ranks = lists[lists["item"] == "n"].set_index("user")["rank"]
    by_taste = ranks.groupby(lambda user: int(user.removeprefix("user-")) % 2).mean()
    assert by_taste[1] < by_taste[0] - 5
    assert grown.explain("user-1", "n")["paths"][0]["nodes"][-2:] == ["shelf-1", "n"]
    assert "n" in grown.recommend(history=["item-1"], k=41)["item"].tolist()
    assert len(grown.recommend(history=["n"])) == 10


def test_new_rows_are_read_in_the_graphs_own_terms(answer):
    sheet = pd.DataFrame({"sku": range(30), "price": range(0, 300, 10), "tags": ["a|B", "c"] * 15})
    pairs = pd.DataFrame(
        [(u, (u + i) % 30) for u in range(30) for i in range(5)], columns=["user", "item"]
    )
    test = pd.DataFrame({"user": [1, 2], "item": ["early", "x"]})
    run = kg.train(kg.build_ckg(pairs, sheet, test=test), "kgin", epochs=1)
    run.save("run")
    Path("new.csv").write_text(
        'SKU,Title,Price,Tags,Colour\nx,The X,"$1,000","b, c",red\ny,,55,z,\nz,,,z,\n3,,5,a,\n'
    )
    assert answer("add-items", "run", "--items", "new.csv", "--out", "more")["added_items"] == 2
    grown = kg.load_run("more")
    graph = grown.ckg.to_networkx()
    assert {tail for _, tail in graph["item", "x"]} == {"price=240 to 290", "tags=B", "tags=c"}
    assert [tail for _, tail in graph["item", "y"]] == ["price=0 to 50"]
    assert set(run.ckg.to_networkx().edges) < set(graph.edges)
    assert sorted(grown.ckg.items.ids(grown.ckg.test[:, 1])) == ["early", "x"]
    old = [*run.ckg.items][:30]
    assert grown.recommend("1", only=old)["item"].equals(run.recommend("1", only=old)["item"])


@pytest.mark.parametrize(
    ("old", "new", "tails"),
    [
        (range(0, 300, 10), "55", ["size=0 to 50"]),
        (pd.date_range("2020-01-01", periods=30), "2020-01-02", ["size=2020-01-01 to 2020-01-06"]),
        (pd.date_range("2020-01-01", periods=30), "55", []),
    ],
)
def test_a_stray_cell_in_new_rows_costs_only_itself(answer, old, new, tails):
    sheet = pd.DataFrame({"sku": range(30), "size": old, "brand": "a"})
    pairs = [(u, (u + i) % 30) for u in range(30) for i in range(5)]
    ckg = kg.build_ckg(pd.DataFrame(pairs, columns=["user", "item"]), sheet)
    kg.train(ckg, "kgin", epochs=1).save("run")
    Path("new.csv").write_text(f"sku,size,brand\nx,on request,a\ny,{new},a\n")
    answer("add-items", "run", "--items", "new.csv", "--out", "more")
    graph = kg.load_run("more").ckg.to_networkx()
    assert {tail for _, tail in graph["item", "y"]} == {"brand=a", *tails}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_exported_vectors_give_the_scores(answer, suffix):
    films_run().save("run")
    answer("export", "run", "--out", f"vectors.{suffix}")
    vectors = getattr(pd, f"read_{suffix}")(f"vectors.{suffix}").set_index(["type", "id"])["vector"]
    vectors = vectors.map(json.loads) if suffix == "csv" else vectors
    best = films_run().recommend("alice", 1).iloc[0]
    score = np.dot(vectors["user", "alice"], vectors["item", best["item"]])
    assert score == pytest.approx(best["score"], abs=1e-6)


def test_an_item_that_only_the_test_part_names_is_no_history():
    run = kg.train(build([("u", "a"), ("v", "a"), ("v", "b")], test=[("u", "late")]), "ease")
    assert run.recommend(history="late")[["item", "source"]].to_numpy().tolist() == [
        ["a", "popular"],
        ["b", "popular"],
    ]
