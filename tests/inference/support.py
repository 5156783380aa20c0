from dataclasses import replace

import kgrec_dpao as kg
from kgrec_dpao.scoring.blend import Blend, FirstStage


def blended(run):
    """An ``auto`` run in which the graph model has a say, whichever part validation chose."""
    scorer = getattr(run.scorer, "first_stage", run.scorer)
    if not isinstance(scorer, FirstStage):
        return run
    return kg.Run(replace(run.state, scorer=replace(scorer, lead="blend", blend=Blend())))
