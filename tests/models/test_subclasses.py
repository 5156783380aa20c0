"""A subclass keeps what its base class can do, but no copy of layers that it has changed."""

import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.models import KGIN, LightGCN
from kgrec_dpao.models.registry import MODELS
from kgrec_dpao.testing.graphs import two_tastes

CKG = two_tastes()


class Halved(KGIN):
    def propagate(self, hop, graph, h):
        return super().propagate(hop, graph, h) / 2


def test_every_model_is_importable():
    assert all(getattr(kg.models, model.__name__) is model for model in MODELS.values())


@pytest.mark.parametrize("name", sorted(MODELS))
def test_every_setting_is_described(name, answer):
    assert [row["name"] for row in answer("models", name)["settings"] if not row["meaning"]] == []


def test_a_models_settings_are_shown_with_its_own_defaults(kgrec):
    shown = " ".join(kgrec("models", "KGAT").stdout.split())
    assert "learning_rate=0.05" in shown
    assert "One of on, off." in shown
    assert "Did you mean 'kgat'" in kgrec("models", "kgatt").stderr


@pytest.mark.parametrize("base", [KGIN, LightGCN])
def test_a_plain_subclass_folds_in_and_explains_even_without_its_class(base):
    theirs = kg.train(CKG, base, epochs=1, depth=2)
    kg.train(CKG, type("Mine", (base,), {}), epochs=1, depth=2).save("run")
    mine = kg.load_run("run")
    history = ["item-0", "item-2"]
    pd.testing.assert_frame_equal(
        mine.recommend(history=history), theirs.recommend(history=history)
    )
    assert mine.explain("user-0", "item-4") == theirs.explain("user-0", "item-4")


def test_changed_layers_fold_in_by_their_own_code():
    run = kg.train(CKG, Halved, epochs=1, depth=2)
    assert set(run.recommend(history=["item-0"])["source"]) == {"model"}
    assert run.explain("user-0", "item-4")["paths"]
    run.save("run")
    with pytest.raises(kg.KgrecError, match="needs the code of halved"):
        kg.load_run("run").recommend(history=["item-0"])


def test_a_subclass_can_vouch_for_the_copy_of_its_layers():
    class Wider(KGIN):
        def __init__(self, data, config):
            super().__init__(data, config)

    class Vouched(Wider):
        user_layers = KGIN.user_layers

    assert [model.is_mirrored() for model in (Halved, Wider, Vouched)] == [False, False, True]
