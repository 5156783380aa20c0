import numpy as np
import torch

from kgrec_dpao.dpao.likelihood import PriorFit
from kgrec_dpao.dpao.selection import choose
from kgrec_dpao.dpao.wording import describe_check
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import TrainingGraph, pair_matrix
from kgrec_dpao.models.cf.lightgcn import LightGCN
from kgrec_dpao.models.readout import VectorReadout
from kgrec_dpao.testing.graphs import random_training_graph
from kgrec_dpao.training.clock import Deadline

MODEL = LightGCN(random_training_graph(), LightGCN.Config(depth=4))
PAIR = MODEL.paired_depths(3, 2)
OWN = torch.arange(len(PAIR)) % 4 + 1


def chosen(ideal, hop_cost=0.0, loss=0.5):
    """The agents want ``OWN``; each node that is not at its ``ideal`` depth loses some score."""
    values = torch.eye(4)[OWN - 1]

    def judge(depths):
        return 1 - loss * (depths != ideal).numpy().astype(np.float64)

    return choose(MODEL, values, judge, hop_cost, Deadline.after(None))


def test_learned_depths_that_are_better_are_kept():
    choice = chosen(OWN)
    assert choice.keeps_learned
    assert choice.learned.depths.equal(OWN)
    assert "noise" not in describe_check(choice.record())


def test_otherwise_the_best_pair_is_kept_and_called_a_fallback():
    choice = chosen(PAIR)
    assert (choice.keeps_learned, choice.pair) == (False, (3, 2))
    assert describe_check(choice.record()).startswith("DPAO reads 3 hops for users and 2")


def test_a_hop_that_earns_less_than_it_costs_is_not_taken():
    assert chosen(PAIR, hop_cost=0.01, loss=0.001).pair == (1, 1)


def chosen_by(score_of):
    def judge(depths):
        noise = np.random.default_rng(depths.tolist()).normal(0, 0.1, 400)
        return score_of(depths) + noise - noise.mean()

    return choose(MODEL, torch.eye(4)[OWN - 1], judge, 0.0, Deadline.after(None))


def test_learned_depths_that_gain_only_noise_are_not_kept():
    cheapest = MODEL.paired_depths(1, 1)
    choice = chosen_by(
        lambda depths: 0.5 + 0.004 * depths.equal(OWN) - 0.001 * depths.equal(cheapest)
    )
    assert choice.learned.worth > choice.fixed.worth
    assert (choice.keeps_learned, choice.pair) == (False, (1, 1))


def test_a_cheaper_pair_is_not_kept_if_it_loses_more_than_a_little():
    assert chosen_by(lambda depths: 0.5 + 0.004 * depths.equal(PAIR)).pair == (3, 2)


def test_depths_are_judged_with_the_popularity_that_validation_shows():
    pairs = np.array([(user, item) for user in range(100) for item in range(user % 10)])
    data = TrainingGraph(200, 12, 0, 0, pairs, np.empty((0, 3), dtype=int))
    users = np.arange(100, 200)
    relevant = pair_matrix(np.column_stack([users, users % 3]), 200, 12)
    fit = PriorFit(data, HeldOut(data.interactions, relevant, users), 0.2, torch.device("cpu"))
    blank, depths = VectorReadout(lambda at: torch.zeros(len(at.nodes), 2), 200), torch.ones(212)
    scores = fit.added_to(blank, depths).scorer(depths).score(users[:1])[0]
    assert (np.diff(scores[:9]) < 0).all()
