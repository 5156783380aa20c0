from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kgrec_dpao import build_ckg, load_ckg
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.graph import builders
from kgrec_dpao.graph.health import health_report

ROOT = Path(__file__).resolve().parents[2]


def table(columns, rows):
    """``table("user item", "u,a v,b")``"""
    return pd.DataFrame([row.split(",") for row in rows.split()], columns=columns.split())


def events(rows):
    return table("user item", rows)


def triples(rows):
    return table("head relation tail", rows)


def links(rows):
    return table("item entity", rows)


def facts(ckg):
    nodes = [*(f"user {u}" for u in ckg.users), *(f"item {i}" for i in ckg.items), *ckg.entities]
    return {(nodes[h], ckg.relations[r], nodes[t]) for h, r, t in ckg.triples}


def test_an_empty_cell_makes_no_entity():
    items = table("sku category shop", "sku-1,shoes,shopA sku-2,shoes,")
    assert facts(build_ckg(events("ann,sku-1 bo,sku-2"), items)) == {
        ("item sku-1", "category", "category=shoes"),
        ("item sku-1", "shop", "shop=shopA"),
        ("item sku-2", "category", "category=shoes"),
    }


def test_ids_stay_as_spelled():
    ckg = build_ckg(events("NA,007 NA,7 NA,7.0 NA,null"), triples=triples("null,country,nan"))
    assert (list(ckg.users), set(ckg.items)) == (["NA"], {"007", "7", "7.0", "null"})
    assert facts(ckg) == {("item null", "country", "nan")}


def test_a_large_id_is_one_user():
    ckg = build_ckg(pd.DataFrame({"user": [0, 5, 10**9], "item": 1}))
    assert list(ckg.users) == ["0", "1000000000", "5"]


def test_users_items_and_values_with_one_id_are_different_nodes():
    ckg = build_ckg(events("1,1"), table("item size", "1,1"), users=table("user age", "1,1"))
    assert facts(ckg) == {("item 1", "size", "size=1"), ("user 1", "age", "age=1")}


def test_coverage_is_reported_and_none_is_an_error():
    orders = events("u,a v,b w,c")
    report = health_report(build_ckg(orders, triples=triples("a,by,d")))
    assert report["coverage"] == pytest.approx(1 / 3)
    assert "1 of 3 items" in report["warnings"][0]
    with pytest.raises(DataError, match="links="):
        build_ckg(orders, triples=triples("Q1,by,d"))
    with pytest.raises(DataError, match="item_attrs="):
        build_ckg(orders, table("sku size", "x,1"))


def test_links_are_needed_only_where_ids_differ():
    ckg = build_ckg(events("u,a v,b"), triples=triples("Q1,sequel,b"), links=links("a,Q1"))
    assert facts(ckg) == {("item a", "sequel", "item b")}


def test_a_link_may_keep_the_brackets_of_its_iri():
    ckg = build_ckg(events("u,a"), triples=triples("x:a,by,d"), links=links("a,<x:a>"))
    assert facts(ckg) == {("item a", "by", "d")}


def test_numpy_numbers_serve_as_settings():
    build_ckg(events("u,a"), seed=np.int64(1), core=np.int64(1)).save("graph")
    stored = load_ckg("graph").provenance
    assert (stored["seed"], stored["core"]) == (1, 1)


def test_equal_numbers_mean_nothing_where_links_renumber():
    ckg = build_ckg(events("u,1 v,2"), triples=triples("0,r,1 0,r,2"), links=links("1,0"))
    assert facts(ckg) == {("item 1", "r", "1"), ("item 1", "r", "2")}


def test_items_that_share_an_entity_both_reach_its_triples():
    ckg = build_ckg(events("u,a v,b"), triples=triples("Q,by,d"), links=links("a,Q b,Q"))
    assert facts(ckg) == {("item a", "same_as", "Q"), ("item b", "same_as", "Q"), ("Q", "by", "d")}


def test_an_item_outside_the_core_leaves_with_its_triples():
    knowledge = {"triples": triples("A,by,d Z,by,e"), "links": links("a,A z,Z")}
    ckg = build_ckg(events("u,a u,b v,a v,b u,z"), **knowledge, test=events("v,z"), core=2)
    assert (list(ckg.items), facts(ckg)) == (["a", "b"], {("item a", "by", "d")})
    assert ckg.provenance["dropped"]["triples of items outside the core"] == 1


def test_repeats_are_events_of_one_pair():
    report = health_report(build_ckg(events("u,a u,a u,a"), triples=triples("a,r,t a,r,t")))
    assert (report["rows_read"], report["distinct_pairs"], report["triples"]) == (3, 1, 1)
    assert (report["events"], report["dropped"]) == (3, {"repeats of a triple": 1})


def test_a_pair_in_both_files_is_reported_and_leaves_the_test():
    report = health_report(build_ckg(events("u,a v,b"), test=events("u,a u,b")))
    assert (report["train_test_overlap"], report["interactions"]["test"]) == (1, 1)
    assert "in training too: 1" in report["warnings"][0]


def test_ids_of_the_test_part_alone_stand_last():
    ckg = build_ckg(events("u,m"), table("item size", "m,1 c,2"), test=events("a,m u,b u,c"))
    assert (list(ckg.users), list(ckg.items)) == (["u", "a"], ["c", "m", "b"])
    assert (ckg.test_only_users, ckg.test_only_items) == (1, 1)


@pytest.mark.slow
@settings(max_examples=8)
@given(
    st.lists(st.tuples(st.sampled_from("0tuvz"), st.sampled_from("0abcdqz")), min_size=1),
    st.sampled_from([None, 2]),
)
def test_the_test_part_has_no_say_in_training(pairs, core):
    def learnt_from(test):
        orders = events("u,a u,b u,c v,a v,b v,c t,a t,d")
        ckg = build_ckg(orders, triples=triples("a,r,q z,r,q d,s,0"), test=test, core=core)
        graph = ckg.training_graph()
        arrays = (graph.pairs, graph.triples, ckg.valid)
        return graph.n_nodes, list(ckg.items)[: graph.n_items], [a.tolist() for a in arrays]

    assert learnt_from(pd.DataFrame(pairs, columns=["user", "item"])) == learnt_from(events("u,d"))


def test_cold_items_keep_their_triples():
    orders = pd.DataFrame({"user": "u", "item": list("abcdefghij")})
    knowledge = pd.DataFrame({"head": orders["item"], "relation": "by", "tail": "x"})
    ckg = build_ckg(orders, triples=knowledge, split="cold-item")
    assert (ckg.test_only_items, list(ckg.entities), len(ckg.test)) == (0, ["x"], 1)


def test_row_order_changes_nothing():
    tables = [pd.read_csv(ROOT / f"datasets/example/{name}.csv") for name in ("orders", "products")]
    shuffled = [frame.sample(frac=1, random_state=0) for frame in tables]
    options = {"min_rating": 2, "core": 2, "split": "temporal"}
    assert build_ckg(*tables, **options).fingerprint == build_ckg(*shuffled, **options).fingerprint


@pytest.mark.parametrize(
    "options",
    [{"split": "temporl"}, {"split": "random", "test": events("u,b")}, {"links": links("a,Q")}],
)
def test_options_that_make_no_sense_are_refused(options):
    with pytest.raises(UsageError):
        build_ckg(events("u,a"), **options)


def test_one_interaction_and_one_triple_give_four_edges_of_four_types():
    graph = build_ckg(events("u,a"), triples=triples("a,by,d")).graph
    assert {edge_type: graph.num_edges(edge_type) for edge_type in graph.canonical_etypes} == {
        ("user", "interacts", "item"): 1,
        ("item", "interacted_by", "user"): 1,
        ("item", "by", "entity"): 1,
        ("entity", "by_inverse", "item"): 1,
    }


def test_the_heterograph_holds_training_pairs_only_and_every_node_type():
    ckg = build_ckg(events("u,a u,b u,c v,a"))
    assert np.array_equal(np.stack(ckg.graph.edges(etype="interacts"), axis=1), ckg.train)
    assert [ckg.graph.num_nodes(kind) for kind in ("user", "item", "entity")] == [2, 3, 0]


def test_clashing_relation_names_keep_their_own_edge_types():
    graph = build_ckg(events("u,a"), triples=triples("a,interacts,a a,r,a a,r_inverse,a")).graph
    assert len(set(graph.etypes)) == graph.num_edges() == 8


def test_networkx_in_and_out():
    ckg = build_ckg(events("1,1 2,1"), table("item title size", "1,Up,L 2,It,L"))
    graph = ckg.to_networkx()
    assert graph.nodes["item", "1"] == {"type": "item", "id": "1", "label": "Up"}
    assert graph.has_edge(("item", "2"), ("entity", "size=L"), "size")
    for source in (graph, nx.Graph(graph)):
        again = builders.from_networkx(source)
        assert (again.fingerprint, again.item_labels) == (ckg.fingerprint, ("Up", "It"))


@pytest.mark.parametrize("write", [builders.write_kgat, builders.write_recbole])
def test_an_exported_layout_builds_the_same_graph(write):
    ckg = build_ckg(*(ROOT / f"datasets/example/{name}.csv" for name in ("orders", "products")))
    write(ckg, "out")
    assert build_ckg(source="out").fingerprint == replace(ckg, events=None).fingerprint
    with pytest.raises(DataError, match="not empty"):
        write(ckg, "out")


def test_the_demo_is_the_same_everywhere():
    demo = builders.demo_ckg()
    assert demo.provenance["synthetic"]
    assert demo.fingerprint.startswith("fe3a825edc0ccab9")
