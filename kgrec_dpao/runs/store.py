"""A run's state, written to its folder and read back. Most runs need no torch for either."""

from __future__ import annotations

import logging
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from kgrec_dpao.caller import spelled
from kgrec_dpao.errors import DataError, UsageError, needing_packages
from kgrec_dpao.graph.ckg_format import forgotten_at, write_fields
from kgrec_dpao.graph.forgotten import Forgotten, keep_out_under, note_place
from kgrec_dpao.graph.store import has_been_rebuilt, read_ckg
from kgrec_dpao.runs.folders import RUN_FORMAT, SAVED_AT, forget_in_training, is_unfinished, tidy
from kgrec_dpao.runs.forget import narrowed
from kgrec_dpao.runs.migrations import StoredRun, migrate
from kgrec_dpao.runs.record import checked_record, model_names, trained_part
from kgrec_dpao.runs.scores import built_fingerprint
from kgrec_dpao.runs.state import RunState
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.scoring.fold_in import FoldIn
from kgrec_dpao.scoring.stored import load_scorer
from kgrec_dpao.storage import read_arrays, write_arrays

if TYPE_CHECKING:
    from kgrec_dpao.models.base import Model

logger = logging.getLogger(__name__)
_FOLD_IN = "fold_in.npz"
_MANIFEST_ONLY = ("format", "format_version", "fingerprint", "scorer", SAVED_AT)


def save_state(state: RunState, folder: Path, force: bool = False) -> None:
    """Users who were forgotten in the run that it replaces, or under its graph's name, stay out."""
    name = state.ckg.name
    note_place(name, folder)
    with RUN_FORMAT.claiming(folder, force):
        state = narrowed(state, state.ckg.keeping_out(forgotten_at(folder / "graph", name)))
        keep_out_under(name, state.ckg.forgotten)
        _write(state, folder, force)
        tidy(folder)
    if state.ckg.keeping_out() is not state.ckg:  # a forget has passed meanwhile
        save_state(state, folder, force=True)


def forget_in_folder(
    folder: Path, forgotten: Forgotten, backbone: str | type[Model] | None
) -> bool:
    """Keep these users out of a run, and of an unfinished training, which loses its checkpoints.

    ``backbone`` may be the class of another run's model.
    """
    with RUN_FORMAT.claiming(folder, force=True):
        if is_unfinished(folder):
            forget_in_training(folder, forgotten)
        if RUN_FORMAT.holds(folder) or not is_unfinished(folder):
            try:
                state = _read(folder, "cpu", backbone)
            except UsageError:
                state = _read(folder, "cpu", None)
            _write(narrowed(state, state.ckg.keeping_out(forgotten)), folder, force=True)
    return True


def _write(state: RunState, folder: Path, force: bool) -> None:
    manifest = {"fingerprint": state.ckg.fingerprint, "scorer": state.scorer.kind, **state.record}
    with RUN_FORMAT.writing(folder, manifest, force, state.origin, state.record) as draft:
        write_fields(draft / "graph", vars(state.ckg), state.ckg.fingerprint, force=False)
        write_arrays(draft / "scorer.npz", state.scorer.to_arrays())
        write_arrays(draft / "model.npz", state.arrays)
        if fold_in := state.recommender.fold_in:
            write_arrays(draft / _FOLD_IN, fold_in.to_arrays())


def load_state(
    folder: Path, device: str = "cpu", backbone: str | type[Model] | None = None
) -> RunState:
    """See ``load_run``."""
    if device != "cpu":
        from kgrec_dpao.machine import find_device  # needs torch

        find_device(device)
    if is_unfinished(folder) and not RUN_FORMAT.holds(folder):
        remedy = spelled(
            python="repeat the call that began it.",
            shell=f"run: kgrec train --resume {shlex.quote(str(folder))}",
        )
        raise DataError(f"The run at {folder} is unfinished; {remedy}")
    state = _read(folder, device, backbone)
    if has_been_rebuilt(state.ckg, built_fingerprint(state.record, state.ckg)):
        logger.info(
            "The graph %r has changed since this run was trained: their fingerprints do not "
            "match. The run uses its own copy; train again to use the new one.",
            state.ckg.name,
        )
    return state


def _read(folder: Path, device: str, backbone: str | type[Model] | None) -> RunState:
    with RUN_FORMAT.reading(folder) as (manifest, files):
        ckg = read_ckg(files / "graph")
        if ckg.fingerprint != manifest["fingerprint"]:
            raise DataError(f"{folder / 'graph'} is not the graph that this run was trained on.")
        stored = StoredRun(
            {key: value for key, value in manifest.items() if key not in _MANIFEST_ONLY},
            manifest["scorer"],
            read_arrays(files / "scorer.npz"),
            read_arrays(files / "model.npz"),
        )
        migrate(stored, manifest["format_version"])
        record, own_classes = checked_record(stored.record), {}
        data = ckg.training_graph(with_validation=record["refit"])
        if backbone is not None:
            from kgrec_dpao.models.lookup import class_for  # needs torch

            own_classes = dict([class_for(model_names(record), backbone)])

        def from_weights() -> Scorer:
            with needing_packages(f"A run of {(spec := trained_part(record))['backbone']}"):
                from kgrec_dpao.inference.stored_model import StoredModel

            own = own_classes.get(spec["backbone"])
            return StoredModel(spec, stored.arrays, data, device, own).scorer()

        scorer = load_scorer(stored.scorer_kind, stored.scorer_arrays, data.histories, from_weights)
        state = RunState(
            ckg, scorer, record, stored.arrays, own_classes, RUN_FORMAT.origin(files, record)
        )
        if (files / _FOLD_IN).exists():
            state = state.with_fold_in(FoldIn.from_arrays(read_arrays(files / _FOLD_IN)))
    return state
