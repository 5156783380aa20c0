"""``update``: a run takes in new events, users and items."""

import logging
import math
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.data.events.logs import NONE
from kgrec_dpao.data.events.roles import as_times
from kgrec_dpao.data.events.types import GUEST
from kgrec_dpao.data.ids import distinct_ids
from kgrec_dpao.data.io.sheet import Sheet
from kgrec_dpao.data.later import LaterLog, later_reading
from kgrec_dpao.data.options import TableOptions
from kgrec_dpao.data.related import related_later
from kgrec_dpao.data.tables import Encoding, TableSources
from kgrec_dpao.errors import UsageError
from kgrec_dpao.evaluation.splits import affordable_users, held_out_part
from kgrec_dpao.features.sentences import encoding_on
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.later_events import change_of, read_events, with_events
from kgrec_dpao.graph.new_items import (
    ItemTables,
    extended,
    read_descriptions,
    read_new_items,
    refreshed,
)
from kgrec_dpao.inference.content import item_content
from kgrec_dpao.inference.new_items import with_new_items
from kgrec_dpao.live.handover import Handover
from kgrec_dpao.live.places import latest_store
from kgrec_dpao.live.store import Store
from kgrec_dpao.machine import computing, find_device
from kgrec_dpao.runs.carrying import carried_over
from kgrec_dpao.runs.folders import saved_at
from kgrec_dpao.runs.record import RunRecord, UpdateLog
from kgrec_dpao.runs.scores import built_fingerprint, holds_out, with_estimates
from kgrec_dpao.runs.state import RunState
from kgrec_dpao.scoring.reranking import ReadsContent
from kgrec_dpao.storage import PathLike
from kgrec_dpao.training.clock import Deadline, check_budget
from kgrec_dpao.training.job import Job

logger = logging.getLogger(__name__)


def updated(
    run: RunState,
    interactions: TableSources | None,
    tables: ItemTables,
    options: TableOptions,
    store: PathLike | None,
    time_budget: float | None,
    seed: int,
    threads: int | None,
    device: str,
) -> RunState:
    """See ``Run.update``."""
    check_budget(time_budget)
    interactions, items = related_later(interactions, tables.items, options, run.ckg.provenance)
    tables = tables._replace(items=items)
    handover = _handover(run, store)
    if interactions is None and tables.are_absent and handover is None:
        raise UsageError(
            f"Nothing to update with; give {option('interactions')}, {option('items')}, "
            f"{option('triples')} or {option('store')}."
        )
    place, record, whole = find_device(device), run.record, run.ckg
    whole = whole.unsplit() if holds_out(whole) else whole
    ckg, export, live = whole, read_events(whole, interactions, options), LaterLog.empty()
    if handover:
        ckg, export, live = handover.begun(ckg, export)
    count = 0
    for later, given in [(export, tables), *[(live, ItemTables())] * (not live.rows.empty)]:
        count += len((change := change_of(ckg, later)).later.rows)
        with encoding_on(device):
            ckg = with_events(_with_items(ckg, change.later, given, options), change)
    ckg = handover.finished(ckg) if handover else ckg

    if interactions is None and time_budget is None and ckg.fingerprint == whole.fingerprint:
        names = "catalogue", "item_labels", "provenance", "receipts"
        today = replace(run.ckg, **{name: getattr(ckg, name) for name in names})
        result, epochs = replace(run, ckg=today), 0
    else:
        if holds_out(run.ckg):
            logger.info("The model takes in the held-out events, and its scores become estimates.")
            record = _with_stored_scores(run)
        with computing(seed, threads, place):
            job = Job(place, Deadline.after(time_budget))
            result, epochs = carried_over(run, ckg, job, trains=time_budget is not None)
    entry: UpdateLog = {
        "events": count,
        "users": len(ckg.users) - len(whole.users),
        "items": len(ckg.items) - len(whole.items),
        "trained": time_budget is not None,
        "epochs": epochs,
    }
    updates, built = [*record.get("updates", ()), entry], built_fingerprint(record, run.ckg)
    return replace(result, record={**record, "updates": updates, "built_fingerprint": built})


def with_cold_items(run: RunState, tables: ItemTables, encoding: Encoding) -> RunState:
    """See ``Run.with_items``."""
    run.recommender.check_takes("items")
    new = read_new_items(run.ckg, tables, encoding)
    ckg, count = extended(run.ckg, new), run.record.get("added_items", 0) + len(new.ids)
    data = ckg.training_graph(with_validation=run.record["refit"])
    scorer, arrays = with_new_items(run.scorer, run.recommender.stored, data)
    if isinstance(scorer, ReadsContent):
        scorer = scorer.with_content(item_content(data))
    record: RunRecord = {**run.record, "added_items": count}
    return replace(run, ckg=ckg, scorer=scorer, record=record, arrays=arrays)


def _handover(run: RunState, address: PathLike | None) -> Handover | None:
    """By default, of the store that the run's folder was last served with."""
    folders = [run.origin.folder] if run.origin and run.origin.folder.is_dir() else []
    address = address or latest_store(*folders)
    if address in (None, NONE):
        return None
    since = saved_at(folders[0]).timestamp() + 1 if folders else math.inf
    with closing(Store(str(address))) as store:
        return Handover(run.ckg, store, since)


def _with_stored_scores(run: RunState) -> RunRecord:
    """The record with the scores that ``train`` stored. Measuring them now could take minutes."""
    metrics, most = run.record["metrics"], affordable_users(run.scorer, len(run.ckg.items))
    counts = {"valid": held_out_part(run.ckg, "valid").counts(), "test": run.test.counts()}
    for tally in counts.values():
        tally["evaluated_users"] = min(tally["evaluated_users"], most)
    scores = {part: metrics.get(part, {}) for part in counts}
    return with_estimates(run.record, run.ckg, scores | {"counts": counts})


def _with_items(ckg: CKG, later: LaterLog, tables: ItemTables, options: TableOptions) -> CKG:
    """The graph with today's catalogue, and with triples for the items that had none."""
    ids, described = ckg.items.ids(np.arange(len(ckg.items))), _described_items(ckg)
    reading = later_reading(options, ckg.provenance)
    new = read_descriptions(ckg, tables, reading, described, _up_to_date(ckg, later))
    named = distinct_ids([later.rows["item"]]).difference(ids)
    if ckg.provenance.get("core") is not None:  # as in the build, the catalogue adds no item
        listed, new = len(new.ids), new.among(ids.append(named))
        notes.dropped(listed - len(new.ids), "items without events, as the graph is a k-core")
    bare = named.difference(new.described)
    if len(bare) and len(described):
        notes.chose(
            f"{len(bare):,} of the new items, such as {bare[0]!r}, have no attribute that the "
            "model knows, and are placed by their events alone."
        )
    if new.ids.union(named).empty:
        return refreshed(ckg, new.today)
    return replace(extended(ckg, new._replace(ids=new.ids.union(named))), name=ckg.name)


def _up_to_date(ckg: CKG, later: LaterLog) -> Sheet | None:
    """What the log says of the items whose latest event it has. An old export changes nothing."""
    sheet, rows, log = later.catalogue, later.rows, ckg.known_events()
    if sheet is None or log.times is None or "time" not in rows:
        return sheet
    latest = pd.Series(log.times).groupby(log.items).max()
    earlier = latest.reindex(ckg.items.positions(rows["item"])).to_numpy()
    is_guests = (rows["user"] == GUEST) & pd.notna(earlier)  # as in ``later_catalogue``
    current = rows["item"][~is_guests & ~(as_times(rows["time"]) < earlier)]
    return sheet.without(distinct_ids([sheet.ids]).difference(distinct_ids([current])))


def _described_items(ckg: CKG) -> pd.Index:
    """Those with a triple or with features."""
    first, count = len(ckg.users), len(ckg.items)
    marks = np.bincount(ckg.triples[:, ::2].ravel(), minlength=first + count)[first:][:count] > 0
    if ckg.item_features is not None:
        marks |= ckg.item_features.any(axis=1)
    return ckg.items.ids(np.flatnonzero(marks))
