"""A run as the models that it is made of, so that each can be fitted again or updated."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.inference.content import item_content
from kgrec_dpao.inference.model_spec import ModelSpec
from kgrec_dpao.pipeline.first_stage import OTHER_MODELS
from kgrec_dpao.pipeline.plan import make_plan
from kgrec_dpao.runs.state import RunState
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.scoring.blend import Blend, BlendScorer
from kgrec_dpao.scoring.candidates import FirstStage
from kgrec_dpao.scoring.reranking import RerankingScorer

MAIN = "main"  # the run's one model, or the graph model of ``auto``
_CLOSED_FORM = "closed_form"


class Composition(NamedTuple):
    """Which models a run has and how it joins their scores. It holds no scorer."""

    specs: dict[str, ModelSpec]  # by the name of the part
    blend: Blend | None = None
    trees: str | None = None

    @classmethod
    def of(cls, run: RunState) -> Self:
        record, scorer = run.record, run.scorer
        if "blend" not in record:
            return cls({MAIN: record})
        specs = {_CLOSED_FORM: record["closed_form_part"], MAIN: record["graph_part"]}
        if isinstance(scorer, RerankingScorer):
            others = record.get("other_parts") or {
                signal: make_plan(OTHER_MODELS[signal], False, {}).spec()
                for signal in scorer.first_stage.others
            }
            return cls(others | specs, scorer.first_stage.blend.blend, scorer.trees)
        assert isinstance(scorer, BlendScorer)
        return cls(specs, scorer.blend)

    def joined(self, parts: Mapping[str, Any], data: TrainingGraph) -> Scorer:
        """The run's scorer, from a scorer on ``data`` for each of its parts."""
        if self.blend is None:
            return parts[MAIN]
        blend = BlendScorer(parts[_CLOSED_FORM], parts[MAIN], self.blend)
        if self.trees is None:
            return blend
        others = {name: part for name, part in parts.items() if name not in (MAIN, _CLOSED_FORM)}
        first_stage = FirstStage(blend, others, item_content(data), data.repeats)
        return RerankingScorer(first_stage, self.trees)


def parts_of(scorer: Scorer) -> dict[str, Scorer]:
    """Undo ``Composition.joined``."""
    if isinstance(scorer, RerankingScorer):
        return {**scorer.first_stage.others, **parts_of(scorer.first_stage.blend)}
    if isinstance(scorer, BlendScorer):
        return {_CLOSED_FORM: scorer.linear, MAIN: scorer.graph}
    return {MAIN: scorer}
