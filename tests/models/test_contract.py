"""What every registered model promises, tested through the public interface."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import kgrec_dpao as kg
from kgrec_dpao._dgl import dgl
from kgrec_dpao.models import LayeredBackbone, message_graph, pairwise, sum_pool
from kgrec_dpao.models.registry import MODELS
from kgrec_dpao.testing import BackboneContract, ModelContract
from kgrec_dpao.testing.contracts import QUICK_DPAO
from kgrec_dpao.testing.graphs import two_tastes, with_times
from tests.support import BACKBONES, SAMPLED, TRAINED, clear_tastes

pytestmark = pytest.mark.slow
TASTES = two_tastes()
every_model = pytest.mark.parametrize("name", sorted(MODELS))


class NeighbourMean(LayeredBackbone):
    """As a user would write it."""

    uses_triples = takes_new_users = is_local = True

    def __init__(self, data, config):
        super().__init__(data, config, message_graph(data))

    def propagate(self, hop, graph, h):
        return dgl.ops.copy_u_mean(graph, h)

    def pool(self, layers, depths):
        return sum_pool(layers, depths)


class TestModels(ModelContract):
    @pytest.fixture(scope="class", params=sorted(set(MODELS) - {*BACKBONES, "auto", "cgkr"}))
    @classmethod
    def model(cls, request):
        return MODELS[request.param]


class TestCGKR(ModelContract):
    model_class = MODELS["cgkr"]
    settings = {"neighbours": 4, "edited_pairs": 32}  # noqa: RUF012


class TestBackbones(BackboneContract):
    @pytest.fixture(scope="class", params=BACKBONES)
    @classmethod
    def model(cls, request):
        return MODELS[request.param]


class TestOwnBackbone(BackboneContract):
    model_class = NeighbourMean

    def test_dpao_learns_with_it(self):
        run = kg.train(clear_tastes(), NeighbourMean, dpao=True, epochs=10, **QUICK_DPAO)
        assert run.evaluate(10)["test"]["recall@10"] > 0.7


def test_the_contract_fails_a_pool_that_ignores_the_depths():
    class Deepest(NeighbourMean):
        def pool(self, layers, depths):
            return sum(layers)

    with pytest.raises(AssertionError):
        BackboneContract().test_a_nodes_depth_changes_only_its_own_vector(Deepest)


def suited(ckg, name):
    return with_times(ckg) if MODELS[name].needs_times else ckg


def quick(ckg, name, **settings):
    brief = {"epochs": 2} if name in TRAINED else {}
    if "pretrain_epochs" in MODELS[name].Config.model_fields:
        brief["pretrain_epochs"] = 1
    return kg.train(suited(ckg, name), name, **brief | settings)


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"pop", "trending", "buy-again"}))
def test_defaults_find_planted_tastes(name):
    slow = {"epochs": 30} if name in ("cgkr", "kgpolicy") else {}
    runs = kg.train(clear_tastes(), "pop"), kg.train(suited(clear_tastes(), name), name, **slow)
    pop, own = (run.evaluate(10)["test"] for run in runs)
    assert own["recall@10"] > 1.5 * pop["recall@10"]


@pytest.mark.parametrize(
    "name", [n for n, m in MODELS.items() if m.needs_triples or m.uses_triples]
)
def test_shuffled_triples_change_the_first_epochs_scores_or_there_is_a_warning(name, caplog):
    triples = TASTES.triples.copy()
    triples[:, -1] = np.random.default_rng(0).permutation(triples[:, -1])
    graphs, users = (TASTES, replace(TASTES, triples=triples)), np.arange(len(TASTES.users))
    settings = {"epochs": 1} if name in (*TRAINED, "auto") else {}
    real, shuffled = (kg.train(ckg, name, **settings).scorer.score(users) for ckg in graphs)
    assert np.abs(real - shuffled).max() > 1e-4 or "has not used the triples" in caplog.text


@pytest.mark.parametrize("name", ["nfm", "ripplenet", "kgcn", "kgnnls", "ktup"])
def test_small_tiles_score_as_large_ones(name, monkeypatch):
    scorer, users = quick(TASTES, name).scorer, np.arange(len(TASTES.users))
    whole = scorer.score(users)
    monkeypatch.setattr(pairwise, "_TILE_FLOATS", 3000)
    torch.testing.assert_close(scorer.score(users), whole)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@every_model
def test_a_gpu_scores_as_the_cpu_does(name, tmp_path):
    options = QUICK_DPAO | {"dpao": True} if MODELS[name].depth_sides else {}
    run, users = quick(TASTES, name, device="cuda", **options), np.arange(len(TASTES.users))
    run.save(tmp_path / "run")
    on_cpu = kg.load_run(tmp_path / "run").scorer.score(users)
    torch.testing.assert_close(run.scorer.score(users), on_cpu, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", SAMPLED)
@pytest.mark.parametrize("execution", ["full", "sampled"])
def test_a_seed_fixes_the_result_of_dpao(name, execution):
    def lists(seed):
        settings = QUICK_DPAO | {"execution": execution, "fanout": 3, "depth": 2}
        return quick(TASTES, name, dpao=True, seed=seed, **settings).recommend()

    first = lists(1)
    assert first.equals(lists(1))
    assert not first.equals(lists(2))


@pytest.mark.parametrize("name", sorted(set(TRAINED) - set(SAMPLED)))
def test_the_papers_recipe_trains(name):
    assert quick(TASTES, name, recipe="paper").scorer.is_finite()


@pytest.mark.parametrize("name", SAMPLED)
def test_the_papers_recipe_trains_with_dpao(name):
    settings = QUICK_DPAO | {"walk_length": 8, "warm_up": 2}
    record = quick(TASTES, name, dpao=True, recipe="paper", **settings).record
    assert (record["settings"]["loss"], record["settings"]["reward"]) == ("bpr", "paper")
    assert sum(record["depths"]["user"].values()) == len(TASTES.users)
