"""For each model, a test of the part that makes it that model."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from kgrec_dpao.models.kg.mkr import CrossUnit
from kgrec_dpao.models.kg.triples import by_relation, draw_triples
from kgrec_dpao.models.pairwise import Batch, PairModel
from kgrec_dpao.models.readout import NodesAtDepth
from kgrec_dpao.models.registry import MODELS
from kgrec_dpao.testing.contracts import assert_same
from kgrec_dpao.testing.graphs import random_training_graph
from tests.support import features

DATA = random_training_graph()
USERS, ITEMS = torch.arange(DATA.n_users), torch.tensor(DATA.item_nodes)
EVERYONE = torch.cat([USERS, ITEMS])


def model(name, data=DATA, **settings):
    torch.manual_seed(0)
    config = MODELS[name].Config(**{"dim": 8, "init_scale": 0.5} | settings)
    return MODELS[name](data, config).double().eval()


def at(nodes, depth=1):
    nodes = torch.as_tensor(nodes)
    return NodesAtDepth(nodes, torch.full_like(nodes, depth))


def batch(depth=1):
    users, items = torch.from_numpy(DATA.pairs).T
    return Batch(*(at(x, depth) for x in (users, ITEMS[items], ITEMS[(items + 1) % len(ITEMS)])))


def scores(own, depth=1):
    return PairModel.grid(own, at(USERS, depth), at(ITEMS, depth))


def pooled(own):
    return own.pool(own(EVERYONE, own.max_depth), own.constant_depths())


def moved_by(loss, own):
    """The names of the parameters to which ``loss`` gives a gradient."""
    own.zero_grad()
    loss.backward()
    return {name for name, p in own.named_parameters() if p.grad is not None and p.grad.any()}


def descend(loss, own):
    own.zero_grad()
    loss.backward()
    torch.optim.SGD(own.parameters(), 0.5).step()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *(("nfm", {"hidden_layers": layers}) for layers in (1, 2)),
        *(("kgcn", {"aggregator": kind}) for kind in ("sum", "concat", "neighbor")),
        ("ktup", {}),
        ("ripplenet", {}),
    ],
)
def test_a_fast_grid_equals_pair_after_pair(name, settings):
    own = model(name, **settings).requires_grad_(False)
    depth = own.max_depth
    torch.testing.assert_close(own.grid(at(USERS, depth), at(ITEMS, depth)), scores(own, depth))


@pytest.mark.parametrize("name", ["bpr", "fm", "cke", "mkr", "cgkr"])
def test_scores_from_distinct_nodes_equal_pair_after_pair(name):
    own = model(name)
    assert_same(torch.cat(own.scores_of(batch())), own.score(*batch().both()), [own.embeddings])


def test_products_by_relation_equal_a_matrix_for_each_row():
    x, matrices, relations = features(9, 4), features(3, 4, 5), torch.arange(9) % 2
    plain = (x[:, None] @ matrices[relations])[:, 0]
    assert_same(by_relation(x, relations, matrices), plain, [x, matrices])


def test_bprs_gradient():
    own = model("bpr")
    own.losses(Batch(at([0]), at([12]), at([13])))["ranking"].backward()
    user, gap = own.embeddings[0], own.embeddings[12] - own.embeddings[13]
    torch.testing.assert_close(own.embeddings.grad[0], -(-user @ gap).sigmoid() * gap)


def test_fm_sums_over_all_pairs_of_features_with_the_items_tails():
    own = model("fm", tail_values="ones")
    own.weights.data.normal_()
    active = [3, 12, *np.unique(DATA.triples[DATA.triples[:, 0] == 12, 2])]
    pairs = sum(own.embeddings[a] @ own.embeddings[b] for a, b in combinations(active, 2))
    assert len(active) > 2
    torch.testing.assert_close(own.score(at([3]), at([12]))[0], own.weights[active].sum() + pairs)


def test_nfm_is_fm_without_a_hidden_layer_and_not_affine_with_one():
    torch.testing.assert_close(scores(model("nfm", hidden_layers=0)), scores(model("fm")))
    own = model("nfm")
    own.hidden[0].bias.data.zero_()  # it starts with every ReLU open
    own.embeddings.data[2] = (own.embeddings[0] + own.embeddings[1]) / 2
    assert not torch.allclose(scores(own)[2], scores(own)[:2].mean(0))


def test_lines_contexts_learn_but_do_not_score():
    own = model("line")
    before = scores(own)
    sum(own.losses(batch())["second_order"] for _ in range(8)).backward()
    assert own.contexts.grad[USERS].any()
    assert own.contexts.grad[ITEMS].any()
    own.contexts.data += 1
    torch.testing.assert_close(scores(own), before)


def test_ngcfs_product_term_is_quadratic():
    own = model("ngcf")
    own.sums[0].weight.data.zero_()
    single = own(EVERYONE, 1)[1]
    own.embeddings.data *= 2
    assert single.any()
    torch.testing.assert_close(own(EVERYONE, 1)[1], 4 * single)


def test_dgcf_is_lightgcn_only_without_its_routing():
    for settings in ({"intents": 1, "depth": 2}, {"iterations": 1, "depth": 1}):
        light = pooled(model("lightgcn", depth=settings["depth"]))
        torch.testing.assert_close(pooled(model("dgcf", **settings)), light)
    assert not torch.allclose(pooled(model("dgcf")), light)


@pytest.mark.parametrize("augmentation", ["edge", "node", "walk"])
def test_sgls_views_differ_from_each_other_and_by_epoch(augmentation):
    own, seen = model("sgl", drop_share=0.3, augmentation=augmentation), set()
    for own.epoch in range(2):
        own.refresh()
        seen |= {str(torch.stack(view[0].edges()).tolist()) for view in own.views()}
    assert len(seen) == 4
    arguments = (
        torch.stack([batch().users.nodes, batch().items.nodes], 1),
        None,
        own.constant_depths(),
    )
    assert moved_by(own.batch_losses(*arguments)["contrast"], own) == {"embeddings"}
    assert model("sgl", contrast_weight=0).batch_losses(*arguments) == {}


def test_ckes_facts_move_scores_and_projections_but_not_offsets():
    own = model("cke")
    before, loss = scores(own), own.losses(batch())["facts"]
    assert moved_by(loss, own) == {"embeddings", "projections", "relations"}
    descend(own.losses(batch())["facts"], own)
    assert not torch.allclose(scores(own), before)


def test_cfkg_scores_by_translation():
    own = model("cfkg")
    e = own.embeddings
    expected = -torch.cdist(e[USERS] + own.relations[-1], e[ITEMS]).square()
    own.embeddings.data += torch.randn(8)
    torch.testing.assert_close(scores(own), expected)


def test_ripplenet_follows_its_equations_and_has_no_user_vectors():
    own = model("ripplenet")
    own.transform.weight.data.normal_()
    query, total = own.rows(torch.tensor([14]))[0], 0
    for heads, relations, tails in own.ripples[3].mT.long():
        shares = ((own.matrices[relations] @ own.rows(heads)[:, :, None])[..., 0] @ query).softmax(
            0
        )
        response = shares @ own.rows(tails)
        query, total = own.transform(query + response), total + response
    torch.testing.assert_close(own.score(at([3], 2), at([14], 2))[0], query @ total)
    assert len(own.embeddings) == DATA.n_nodes - DATA.n_users


def test_kgcns_item_depends_on_the_user_unless_it_has_one_relation():
    def differs(data):
        own = model("kgcn", data, scaled=False)
        one, other = own.roots(own.unfold(own.embeddings[:2], torch.tensor([12, 12]), 1))
        return not torch.allclose(one, other)

    assert differs(replace(DATA, triples=np.array([[12, 0, 27], [12, 1, 28]])))
    assert not differs(replace(DATA, triples=np.array([[12, 0, 27], [12, 0, 28]])))


def test_kgnnls_hides_the_candidate_and_its_labels_ignore_the_entities():
    def label(pairs):
        own = model("kgnnls", replace(DATA, pairs=np.array(pairs)), depth=2)
        tree = own.unfold(own.embeddings[:1], torch.tensor([12]), 2)
        return own.spread_labels(torch.tensor([0]), tree, torch.tensor([-1]))

    assert label([[0, 1]]) == label([[0, 0], [0, 1]]) > label([[0, 0]]) == 0.5
    own = model("kgnnls", depth=2)
    assert moved_by(own.losses(batch(2))["smoothness"], own) == {"embeddings", "relations"}
    assert not own.embeddings.grad[DATA.n_users :].any()


def test_mkrs_unit_compresses_the_outer_product_and_facts_reach_the_scores():
    unit, item, entity = CrossUnit(4).double(), features(5, 4), features(5, 4)
    outer, (w1, w2, w3, w4) = item[:, :, None] * entity[:, None], unit.weights
    plain = torch.cat([outer @ w1 + outer.mT @ w2, outer @ w3 + outer.mT @ w4])
    assert_same(torch.cat(unit(item, entity)), plain, [item, entity, unit.weights])
    own = model("mkr")
    before = scores(own)
    descend(next(own.auxiliary_losses(1)), own)
    assert not torch.allclose(scores(own), before)


def test_ktups_choice_is_one_hot_yet_has_a_gradient():
    own, logits = model("ktup"), features(6, 3)
    shares = own.train().choose(logits)
    torch.testing.assert_close(shares.sort(1).values, F.one_hot(torch.full((6,), 2)).double())
    assert torch.autograd.grad(shares[:, 0].sum(), logits)[0].any()
    assert scores(own.eval()).equal(scores(own))
    assert {"relations", "normals"} <= moved_by(next(own.auxiliary_losses(1)), own)


def test_kgpolicy_finds_negatives_two_hops_away_and_leaves_the_recommender_alone():
    # Items 0 to 3 share one attribute, and 4 to 7 another. Nothing else is near them.
    triples = np.array([[12 + item, 0, 27 + item // 4] for item in range(8)])
    data = replace(DATA, pairs=np.array([[0, 14]]), triples=triples)
    own = model("kgpolicy", data, random_moves=0, neighbours=1, explorations=1)
    found, _ = own.explore(USERS[:8].repeat(4), ITEMS[:8].repeat(4))
    assert ((found - 12) // 4).equal(torch.arange(8).repeat(4) // 4)
    own = model("kgpolicy")
    moved = moved_by(own.explore(batch().users.nodes, batch().items.nodes)[1], own)
    assert "sampler_table" in moved
    assert "embeddings" not in moved


def test_cgkrs_edits_keep_each_slots_relation_and_the_stored_graph():
    own, items = model("cgkr", pretrain_epochs=0), at(ITEMS[:-1])
    encoding, stored = own.encode(2, 1), own.neighbours.clone()
    unedited = own.with_neighbours(encoding, items, stored[items.nodes])
    torch.testing.assert_close(unedited, own.vectors(items))

    edited = own.edits(0, encoding, own.embeddings[: len(items.nodes)], items)[-1].replaced
    changed = edited != stored[items.nodes]
    new = zip(
        own.neighbour_relations[items.nodes][changed].tolist(),
        edited[changed].tolist(),
        strict=True,
    )
    assert changed.any()
    assert set(new) <= {(relation, tail) for _, relation, tail in DATA.triples.tolist()}
    assert own.neighbours.equal(stored)
    assert {"edited_positives", "edited_negatives"} < own.losses(batch()).keys()
    assert all(
        name.startswith("generators") for name in moved_by(next(own.auxiliary_losses(1)), own)
    )


def test_drawn_triples_are_in_the_graph():
    triples = torch.stack(draw_triples(DATA, 50, "cpu")[:3], 1).tolist()
    assert all(triple in DATA.triples.tolist() for triple in triples)
