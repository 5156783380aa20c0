"""``train(out=...)``: keeping checkpoints in a run's folder, and going on from them."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from kgrec_dpao.errors import DataError
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.ckg_format import peek_manifest
from kgrec_dpao.models.own_code import code_digest
from kgrec_dpao.pipeline.plan import Plan
from kgrec_dpao.runs.folders import Request, Unfinished, is_unfinished, resuming, starting
from kgrec_dpao.runs.run import Run
from kgrec_dpao.training.checkpoints import Checkpoints

logger = logging.getLogger(__name__)


def train_in_folder(
    folder: Path, request: Request, ckg: CKG, force: bool, fit: Callable[[Checkpoints], Run]
) -> Run:
    """Save what ``fit`` returns. An unfinished training of the same request is resumed."""
    resumes = is_unfinished(folder) and not force
    with resuming(folder) if resumes else starting(folder, request, force) as unfinished:
        if resumes:
            _check_same(unfinished, request, ckg)
            logger.info("Resuming the training in %s.", folder)
        ckg.save(unfinished.graph_copy)  # for kgrec train --resume
        run = fit(Checkpoints(unfinished.state, unfinished.file_list()))
        run.save(folder, force=True)  # the folder has been ours since the start
        return run


def code_of(plan: Plan) -> str | None:
    """So that a class that was edited after an interruption does not go on from the old weights."""
    return code_digest(plan.model) if plan.own_class else None


def _check_same(unfinished: Unfinished, request: Request, ckg: CKG) -> None:
    before = replace(unfinished.request, dataset=request.dataset)
    changed = [name for name, value in vars(request).items() if value != getattr(before, name)]
    if peek_manifest(unfinished.graph_copy).get("fingerprint") not in (None, ckg.fingerprint):
        changed.append("graph")
    if changed:
        raise DataError(
            f"{unfinished.folder} holds an unfinished training that differs in its "
            f"{' and '.join(changed)}; choose another folder, or pass force=True to start afresh."
        )
