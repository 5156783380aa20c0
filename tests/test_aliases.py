"""Programs that use the old names keep working."""

import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao import aliases
from kgrec_dpao.graph.builders import read_attributes
from kgrec_dpao.models import BackboneConfig, LayeredBackbone, message_graph, sum_pool
from kgrec_dpao.pipeline.plan import make_plan
from tests.support import build, two_tastes

OWNERS = {"fact_depth": "cgkr", "fact_weight": "ripplenet", "fact_l2": "mkr", "check_users": "kgin"}


@pytest.mark.parametrize(("old", "new"), aliases.SETTINGS.items())
def test_an_old_setting_sets_the_new_one(old, new):
    value, model = 0.5 if old == "averaging" else 7, OWNERS.get(old, "ktup")
    assert make_plan(model, model == "kgin", {old: value}).settings()[new] == value


def test_a_backbone_may_use_the_old_names():
    steps = []

    class Old(LayeredBackbone):
        needs_facts = True

        class Config(BackboneConfig):
            fact_weight: float = 0  # its own, though a built-in model had one of that name

        def __init__(self, data, config):
            super().__init__(data, config, message_graph(data, facts=False))

        def propagate(self, hop, graph, h):
            return h

        def pool(self, layers, depths):
            return sum_pool(layers, depths)

        def side_losses(self, count):
            steps.append(count)
            yield from super().side_losses(count)

    run = kg.train(two_tastes(), Old, epochs=1, run_length=3, fact_weight=2)
    assert run.record["settings"]["fact_weight"] == 2
    assert len(steps) == 1
    assert len(run._arrays["backbone.embeddings"]) == 120  # no entities
    assert run.record["settings"]["run_length"] == run.record["settings"]["positives_per_user"] == 3
    with pytest.raises(kg.KgrecError, match="needs a knowledge graph"):
        kg.train(build([(u, i) for u in "abc" for i in ("x", u)]), Old)


def test_attributes_have_their_triples_under_the_old_name():
    attributes = read_attributes(pd.DataFrame({"item": ["a", "b"], "shelf": ["x", "x"]}))
    assert attributes.facts["tail"].tolist() == ["shelf=x", "shelf=x"]
