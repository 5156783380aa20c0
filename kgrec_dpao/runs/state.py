"""All that a run consists of. ``Run`` wraps it; whatever changes a run takes and returns one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from kgrec_dpao.errors import UsageError
from kgrec_dpao.evaluation.splits import HeldOut, held_out_part
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.inference.recommender import Recommender
from kgrec_dpao.runs.record import RunRecord, trained_part
from kgrec_dpao.scoring.base import Arrays, Scorer
from kgrec_dpao.scoring.embeddings import hop_weights_of
from kgrec_dpao.scoring.fold_in import FoldIn
from kgrec_dpao.storage import Origin

if TYPE_CHECKING:  # needs torch
    from kgrec_dpao.models.base import Model


@dataclass(frozen=True, eq=False, repr=False)
class RunState:
    """Change it with ``dataclasses.replace``: the copy derives its own caches."""

    ckg: CKG
    scorer: Scorer
    record: RunRecord
    # "depths", with a row for each user and item, and the weights under
    # "backbone.", "agents." and "hop_weights."; empty for a closed-form model.
    arrays: Arrays = field(default_factory=dict)
    # Of the models from outside the package, by their names; never stored.
    own_classes: Mapping[str, type[Model]] = field(default_factory=dict)
    origin: Origin | None = None  # if it was loaded, or derives from a run that was
    stored_fold_in: FoldIn | None = field(default=None, init=False)  # so no copy inherits it

    def with_fold_in(self, fold_in: FoldIn) -> Self:
        """A copy that need not derive its fold-in, which takes torch."""
        state = replace(self)
        object.__setattr__(state, "stored_fold_in", fold_in)
        return state

    @cached_property
    def test(self) -> HeldOut:
        return held_out_part(self.ckg, "test")

    @cached_property
    def recommender(self) -> Recommender:
        record = self.record
        model = trained_part(record), self.arrays, record["refit"]
        return Recommender(
            record["backbone"],
            self.ckg,
            self.scorer,
            *model,
            self.stored_fold_in,
            self.own_classes.get(model[0]["backbone"]),
        )

    def depths(self) -> pd.DataFrame:
        """See ``Run.depths``."""
        if "depths" not in self.arrays or "depth" not in trained_part(self.record)["settings"]:
            raise UsageError(f"{self.record['backbone']} has no layers, and so no depths.")
        data = self.ckg.training_graph()
        users, items = list(self.ckg.users)[: data.n_users], list(self.ckg.items)[: data.n_items]
        types = ["user"] * len(users) + ["item"] * len(items)
        depths = self.arrays["depths"]
        table = pd.DataFrame({"type": types, "id": users + items, "depth": depths})
        if hops := hop_weights_of(self.scorer):
            return table.assign(**{f"{name}_weight": x for name, x in hops.by_node().items()})
        for hop, weights in enumerate(self.arrays.get("layer_weights", np.empty((0, 0))).T):
            table[f"hop_{hop}_weight" if hop else "own_weight"] = weights * (hop <= depths)
        return table
