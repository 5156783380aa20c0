"""``auto``, a model made of other models. The ``auto`` package trains it."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from kgrec_dpao.models.base import SIDES, CompositeModel
from kgrec_dpao.settings import Settings


def _or_none(name: Any) -> Any:
    return name or None


class AutoConfig(Settings):
    """Settings that are not listed here go to the graph model."""

    closed_form: Annotated[str | None, BeforeValidator(_or_none)] = None
    """A model without epochs. By default, the strongest for which there is time and memory."""
    graph_model: Annotated[str | None, BeforeValidator(_or_none)] = None
    """A trained model. By default KGIN, or LightGCN without triples, if there is time."""
    generators: list[str] = []
    """More models without epochs that nominate candidates, such as ``als,itemknn``."""
    second_stage: bool = True
    """Whether to try the ranker. A run without it is faster to serve."""


class Auto(CompositeModel):
    """Candidate generators and a ranker, with everything chosen on validation.

    The generators are the simple rules that apply, a closed-form model, a trained model and their
    blend. LightGBM's LambdaRank reorders their candidates. Any model can be a generator.

    >>> import kgrec_dpao as kg
    >>> run = kg.train("demo", "auto", closed_form="als", graph_model="bpr", epochs=1)
    >>> run.record["parts"]["graph"]["backbone"]
    'bpr'
    """

    Config = AutoConfig
    paper = "A blend of tuned models, reranked by LightGBM"
    part_settings = ("closed_form", "graph_model", "generators")
    uses_triples = takes_new_users = takes_new_items = True
    depth_sides = SIDES
