import math
from itertools import count

import numpy as np
import pytest

from kgrec_dpao.settings import LogRange
from kgrec_dpao.studies.search import Budget, GridSampler, Proposal, TPESampler, run_trial, search
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.coordinate_search import CoordinateSearch

DEFAULTS = {"l2": 100.0, "rank": 2}
SPACE = {"l2": LogRange(1.0, 1e6), "rank": [1, 2, 3, 4]}  # a step of l2 is a factor of 10


def searched(sampler, budget):
    """Each trial takes a second, and the optimum is l2=10,000 with rank=3."""

    def run(earlier, number):
        proposal = sampler.propose(number, earlier)
        point = DEFAULTS | proposal.settings
        score = -abs(math.log10(point["l2"]) - 4) - abs(point["rank"] - 3)
        return run_trial(number, proposal, lambda _: score, count().__next__)

    return list(search(sampler, run, budget))


def test_hill_climbing_finds_the_optimum_and_then_stops():
    tried = []

    def score(point):
        tried.append(point)
        return np.full(2, -abs(math.log10(point["l2"]) - 4) - abs(point["rank"] - 3))

    climber = CoordinateSearch(score, Deadline.after(None), chosen=DEFAULTS)
    climber.climb(SPACE, 100)
    assert [point["l2"] for point in tried[:5]] == [100, 10, 1e3, 1e4, 1e5]
    assert climber.chosen == {"l2": 1e4, "rank": 3}
    assert len(set(map(str, tried))) == len(tried) < 12


def test_a_grid_is_tried_once():
    trials = searched(GridSampler({"l2": [1, 10], "rank": [1, 3, 4]}), Budget(None, 100))
    assert len({str(trial["settings"]) for trial in trials}) == len(trials) == 7


@pytest.mark.parametrize(("seconds", "n"), [(0.1, 1), (3.4, 3), (3.6, 4)])
def test_a_trial_starts_only_if_the_budget_covers_half_of_it(seconds, n):
    assert len(searched(TPESampler(SPACE), Budget(seconds, 100))) == n


def test_a_study_resumes_after_its_search_space_has_changed():
    earlier = searched(TPESampler(SPACE), Budget(None, 6))
    assert TPESampler({"rank": [7, 8]}).propose(6, earlier).settings["rank"] in (7, 8)


def test_a_pruned_trial_keeps_its_best_score():
    def objective(watch):
        for epoch, score in enumerate([0.2, 0.3, 0.1, 0.9], start=1):
            watch(epoch, score)

    trial = run_trial(1, Proposal({}, lambda epoch, _: epoch == 3), objective, count().__next__)
    assert (trial["state"], trial["score"]) == ("pruned", 0.3)
