"""Training an unfinished run to its end, in one process or under torchrun."""

import logging

from kgrec_dpao import distributed
from kgrec_dpao.callbacks.base import Callbacks
from kgrec_dpao.errors import UsageError
from kgrec_dpao.graph.ckg_format import CKG_FORMAT
from kgrec_dpao.graph.store import read_ckg
from kgrec_dpao.machine import find_device
from kgrec_dpao.models.lookup import Backbone, NamedModel, class_for, named_by_user, needs_code
from kgrec_dpao.runs.folders import Unfinished
from kgrec_dpao.runs.run import Run
from kgrec_dpao.runs.train import execute, find_graph, plan_for
from kgrec_dpao.training.checkpoints import Checkpoints


def finish_training(
    unfinished: Unfinished, named: str | None, callbacks: Callbacks | None = None
) -> Run:
    """Resume from the checkpoints, if there are any. Only rank 0 writes them.

    ``named`` is the backbone that the user named. A class that only the folder names is refused.
    """
    request, copy = unfinished.request, unfinished.graph_copy
    backbone: Backbone = request.backbone
    if named and named != request.backbone:
        backbone = NamedModel(request.backbone, class_for(request.backbone, named))
    elif named:
        backbone = named_by_user(named)
    elif request.code:
        raise UsageError(needs_code(request.backbone))
    plan = plan_for(backbone, request.dpao, request.settings)
    with distributed.process_group(request.device) as device:
        find_device(device)
        is_first = distributed.rank() == 0
        if not is_first:
            logging.getLogger("kgrec_dpao").setLevel(logging.ERROR)
        has_copy = distributed.broadcast_value(CKG_FORMAT.holds(copy))
        ckg = read_ckg(copy) if has_copy else find_graph(request.dataset)
        if is_first and not has_copy:
            ckg.save(copy)
        checkpoints = Checkpoints(unfinished.state, unfinished.file_list() if is_first else None)
        options = request.time_budget, request.refit, request.seed, request.threads, device
        return execute(
            plan, ckg, *options, checkpoints, request.final, callbacks if is_first else None
        )
