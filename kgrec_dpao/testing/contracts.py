"""What a model promises, as pytest classes to inherit from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pytest
import torch
from torch import Tensor

from kgrec_dpao.errors import KgrecError
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import Model, TrainedModel
from kgrec_dpao.runs.run import Run, load_run
from kgrec_dpao.runs.train import train
from kgrec_dpao.testing.graphs import build, random_training_graph, two_tastes, with_times

QUICK_DPAO = {"rounds": 4, "walks": 16, "q_updates": 2, "backbone_steps": 4}
_NODES = torch.arange(27)  # the users and items of random_training_graph


def assert_same(fast: Tensor, plain: Tensor, inputs: Sequence[Tensor]) -> None:
    """Equal in values, and in the gradient of a random projection for each of ``inputs``."""
    torch.testing.assert_close(fast, plain)
    direction = torch.randn_like(plain)

    def gradients(output: Tensor) -> Sequence[Tensor]:
        zero = sum(0 * tensor.sum() for tensor in inputs)  # an unused input has gradient zero
        return torch.autograd.grad((output * direction).sum() + zero, inputs, retain_graph=True)

    torch.testing.assert_close(gradients(fast), gradients(plain))


class ModelContract:
    """The tests for any model. Subclass it, and set ``model_class``.

    They train on tiny graphs, and check that the model does what its class declares.
    """

    model_class: ClassVar[type[Model]]
    settings: ClassVar[Mapping[str, Any]] = {}
    """Settings for every training of the tests."""

    @pytest.fixture(scope="class")
    @classmethod
    def model(cls) -> type[Model]:
        return cls.model_class

    @pytest.fixture(scope="class")
    @classmethod
    def ckg(cls) -> CKG:
        return two_tastes()

    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, model: type[Model], ckg: CKG) -> Run:
        return cls._train(model, ckg)

    def test_a_long_list_has_each_unseen_item_once(self, model: type[Model]) -> None:
        pairs = [("u1", "7"), ("u1", "x"), ("u1", "y"), ("u2", "007"), ("u2", "x"), ("u3", "NA")]
        run = self._train(model, build(pairs, [("7", "by", "d")], test=[("u3", "x")]))
        top = run.recommend(["u1"], k=20)
        assert sorted(top["item"]) == ["007", "NA"]
        assert top["rank"].tolist() == [1, 2]
        assert np.isfinite(top["score"]).all()

    def test_a_stored_run_gives_the_same_lists(
        self, model: type[Model], run: Run, tmp_path: Path
    ) -> None:
        run.save(tmp_path / "run")
        stored = load_run(tmp_path / "run", backbone=model)
        pd.testing.assert_frame_equal(stored.recommend(), run.recommend())

    def test_the_test_part_has_no_say_in_the_model(self, model: type[Model]) -> None:
        pairs = [(f"u{u}", f"i{(u * 7 + i * i) % 23}") for u in range(30) for i in range(12)]
        triples = [(f"i{i}", "kind", f"k{i % 3}") for i in range(23)]
        tests = [("u1", "i2")], [("a newcomer", "i3"), ("u2", "a new item"), ("u3", "i1")]
        one, other = (self._train(model, build(pairs, triples, test)).scorer for test in tests)
        np.testing.assert_array_equal(one.score(np.arange(30)), other.score(np.arange(30)))

    def test_one_seed_gives_one_result(self, model: type[Model], ckg: CKG, run: Run) -> None:
        assert self._train(model, ckg).recommend().equals(run.recommend())

    def test_isolated_nodes_and_chunks_score_as_the_whole(
        self, model: type[Model], ckg: CKG
    ) -> None:
        alone = replace(ckg, train=ckg.train[(ckg.train != 0).all(1)], triples=ckg.triples[1:])
        scorer, users = self._train(model, alone).scorer, np.arange(len(ckg.users))
        whole = scorer.score(users)
        assert np.isfinite(whole).all()
        in_chunks = np.concatenate([scorer.score(part) for part in np.array_split(users, 7)])
        torch.testing.assert_close(in_chunks, whole)

    def test_dpao_trains_where_there_are_depths(self, model: type[Model], ckg: CKG) -> None:
        if model.depth_sides:
            run = self._train(model, ckg, dpao=True, **QUICK_DPAO)
            assert tuple(run.record["depths"]) == model.depth_sides
        else:
            with pytest.raises(KgrecError, match="no layers"):
                self._train(model, ckg, dpao=True)

    def test_without_triples_it_trains_or_says_that_it_needs_them(
        self, model: type[Model], ckg: CKG
    ) -> None:
        bare = replace(ckg, triples=ckg.triples[:0])
        if model.needs_triples:
            with pytest.raises(KgrecError, match="needs a knowledge graph"):
                self._train(model, bare)
        else:
            assert len(self._train(model, bare).recommend("user-1", 3)) == 3

    def test_it_reads_the_triples_if_and_only_if_it_says_so(
        self, model: type[Model], ckg: CKG, run: Run
    ) -> None:
        triples, users = ckg.triples.copy(), np.arange(len(ckg.users))
        triples[:, -1] = np.random.default_rng(0).permutation(triples[:, -1])
        shuffled = self._train(model, replace(ckg, triples=triples))
        change = np.abs(run.scorer.score(users) - shuffled.scorer.score(users)).max()
        assert (change > 1e-5) == (model.needs_triples or model.uses_triples)

    def test_it_takes_new_users_if_it_says_so(self, model: type[Model], run: Run) -> None:
        if model.takes_new_users:
            assert len(run.recommend(history=["item-0"], k=40)) == 39
        else:
            with pytest.raises(KgrecError, match="cannot take new"):
                run.recommend(history=["item-0"])

    def test_it_takes_new_items_if_it_says_so(self, model: type[Model], run: Run) -> None:
        new = pd.DataFrame([["new", "shelf", "shelf-0"]], columns=["head", "relation", "tail"])
        if model.takes_new_items:
            assert len(run.with_items(triples=new).recommend("user-0", only="new")) == 1
        else:
            with pytest.raises(KgrecError, match="cannot take new"):
                run.with_items(triples=new)

    def test_it_explains_a_score(self, run: Run) -> None:
        assert run.explain("user-0", "item-0")["paths"]

    @classmethod
    def _train(cls, model: type[Model], ckg: CKG, **settings: Any) -> Run:
        brief: dict[str, Any] = {"epochs": 2} if issubclass(model, TrainedModel) else {}
        if "pretrain_epochs" in model.Config.model_fields:
            brief["pretrain_epochs"] = 1
        ckg = with_times(ckg) if model.needs_times and ckg.events is None else ckg
        return train(ckg, model, **{**brief, **cls.settings, **settings})


class BackboneContract(ModelContract):
    """The tests for a ``LayeredBackbone``: those of any model, and those of its two methods.

    >>> from kgrec_dpao.models import LightGCN
    >>> class TestLightGCN(BackboneContract):
    ...     model_class = LightGCN
    """

    @pytest.mark.parametrize(("user_triples", "count"), [(False, 27), (True, 9), (False, 2)])
    def test_blocks_with_every_neighbour_equal_the_whole_graph(
        self, model: type[LayeredBackbone], ckg: CKG, user_triples: bool, count: int
    ) -> None:
        if model.why_not_sampled:
            with pytest.raises(KgrecError, match="cannot run on sampled blocks"):
                self._train(model, ckg, execution="sampled")
            return
        backbone = self._build(model, user_triples)
        depths = torch.randint(1, backbone.max_depth + 1, _NODES.shape)
        nodes = torch.randperm(len(_NODES))[:count].sort().values
        sampled, full = (_vectors(backbone, nodes, depths, fanout) for fanout in (-1, None))
        assert_same(sampled, full, list(backbone.parameters()))

    @pytest.mark.parametrize("user_triples", [False, True])
    def test_a_local_backbone_may_skip_the_rows_that_nobody_reads(
        self, model: type[LayeredBackbone], user_triples: bool, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        if not model.is_local:
            pytest.skip("it does not declare is_local")
        backbone = self._build(model, user_triples)
        pruned = torch.cat(backbone(_NODES[::2], backbone.max_depth), 1)
        monkeypatch.setattr(backbone, "is_local", False)
        whole = torch.cat(backbone(_NODES[::2], backbone.max_depth), 1)
        assert_same(pruned, whole, list(backbone.parameters()))

    def test_a_nodes_depth_changes_only_its_own_vector(self, model: type[LayeredBackbone]) -> None:
        if not model.depth_sides:
            pytest.skip("it declares no depths")
        backbone = self._build(model)
        deepest = backbone.constant_depths()
        mixed = deepest.index_fill(0, torch.tensor([3, 14]), 1)
        before, after = (_vectors(backbone, _NODES, depths) for depths in (deepest, mixed))
        assert (~torch.isclose(before, after).all(1)).nonzero().flatten().tolist() == [3, 14]

    def test_isolated_nodes_have_finite_gradients(self, model: type[LayeredBackbone]) -> None:
        backbone = self._build(model).float()
        _vectors(backbone, _NODES, backbone.constant_depths()).square().sum().backward()
        assert all(x.grad is None or x.grad.isfinite().all() for x in backbone.parameters())

    def _build(self, model: type[LayeredBackbone], user_triples: bool = False) -> LayeredBackbone:
        kind: Any = model  # a subclass takes its own type of config, and makes its own graph
        torch.manual_seed(0)
        config = model.Config.pick({"dim": 8, "depth": 4, **self.settings})
        backbone = kind(random_training_graph(user_triples), config).double().eval()
        backbone.refresh()
        return backbone


def _vectors(
    backbone: LayeredBackbone, nodes: Tensor, depths: Tensor, fanout: int | None = None
) -> Tensor:
    return backbone.pool(backbone.layers(nodes, depths, fanout), depths[nodes])
