"""The page of one run."""

from typing import Any

import numpy as np
import torch

from kgrec_dpao.aliases import renamed
from kgrec_dpao.dpao.loop import describe_check
from kgrec_dpao.dpao.selection import depth_pairs
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.experiments.jobs import scored
from kgrec_dpao.experiments.summaries import Row, differences, in_words, summarise
from kgrec_dpao.inference.ids import item_name
from kgrec_dpao.models.readout import NodesAtDepth, Readout
from kgrec_dpao.pipeline.plan import make_plan
from kgrec_dpao.reports import figures
from kgrec_dpao.reports.page import Page, Picture, Table
from kgrec_dpao.reports.tables import breakdown_tables, number, sample_table, with_margin
from kgrec_dpao.runs.record import trained_part
from kgrec_dpao.runs.run import Run, recommender_of
from kgrec_dpao.scoring.constant import ConstantScorer
from kgrec_dpao.training.trainers import make_trainer

_HEAT_MAP_USERS = 1000


def run_page(run: Run) -> Page:
    record, trained = run.record, trained_part(run.record)
    name = record["backbone"] + ("+dpao" if record["dpao"] and trained is record else "")
    metric = trained["settings"].get("monitor", "ndcg@20")
    verdict, rows = _against_popularity(run, name, metric)
    if "depth_check" in record:
        verdict.append(describe_check(record["depth_check"]))
    verdict.append("Whether a tuned simple model does as well is for kgrec compare to say.")

    parts: list[Table | Picture] = []
    if rows:
        own = rows[0]["test"]
        cells = [[row["name"], with_margin(row["score"], row["margin"])] for row in rows]
        parts.append(Table("Leaderboard", ["Model", metric], cells, "± is a 95% interval."))
        cells = [[key, *(number(row["test"][key]) for row in rows)] for key in own]
        parts.append(Table("Test metrics", ["Metric", *(row["name"] for row in rows)], cells))
    if curve := [[r["seconds"], r["valid"]] for r in record.get("history", ()) if "valid" in r]:
        parts.append(figures.learning_curves({name: curve}, metric))
    if "depths" in record:
        parts += figures.dpao_pictures(record, metric)
    parts += _read_at_all_depths(run, metric)
    if rows:
        parts += [figures.by_activity(rows, metric), *breakdown_tables(rows, metric)]
        parts.append(sample_table(rows[0]["sample"], name))
    settings = [[key, str(value)] for key, value in renamed(trained["settings"]).items()]
    parts.append(Table("Settings", ["Setting", "Value"], settings))
    return Page(" · ".join(filter(None, [name, run.ckg.name])), verdict, parts)


def _against_popularity(run: Run, name: str, metric: str) -> tuple[list[str], list[Row]]:
    test = held_out_part(run.ckg, "test")
    if len(test.users) == 0:
        return ["No user has both a history and test pairs, so this run cannot be scored."], []
    popular = ConstantScorer(test.known.sum(axis=0))
    own, floor = (scored(run.ckg, scorer, run.record, metric) for scorer in (run.scorer, popular))
    gap = differences({name: (own.arrays["scores"], floor.arrays["scores"])})[name]
    standing = {1: "above", 0: "within noise of", -1: "below"}[gap["sign"]]
    rows = [summarise(name, [own]), summarise("popular items", [floor])]
    line = (
        f"{name} reaches a test {metric} of {rows[0]['score']:.4f} in {run.record['seconds']:.1f} "
        f"s, {standing} a list of popular items ({in_words(gap)})."
    )
    return [line], rows


def _read_at_all_depths(run: Run, metric: str) -> list[Picture]:
    """The heat maps that need the model itself."""
    stored = recommender_of(run).stored
    if not stored.model_class.depth_sides:
        return []
    model: Any = stored.model
    spec = trained_part(run.record)
    config: Any = make_plan(stored.source, spec["dpao"], spec["settings"]).training
    readout, pictures = make_trainer(model, config).readout(model.max_depth), []
    valid = held_out_part(run.ckg, "valid").sample(_HEAT_MAP_USERS)
    if len(valid.users) and not (run.record["refit"] or "depth_check" in run.record):
        scorers = (
            (pair, readout.scorer(model.paired_depths(*pair))) for pair in depth_pairs(model)
        )
        pairs = [
            {"user": user, "item": item, "score": valid.scores(scorer, metric).mean()}
            for (user, item), scorer in scorers
        ]
        pictures.append(figures.depth_heat_map(pairs, metric))
    history = model.data.interactions
    active = np.flatnonzero(np.diff(history.indptr))
    user = int(active[np.diff(history.indptr)[active].argsort(kind="stable")[len(active) // 2]])
    grids = {
        item_name(run.ckg, item): _by_depth(readout, model, user, model.data.n_users + int(item))
        for item in history[[user]].indices[:3]
    }
    return [*pictures, figures.score_heat_maps(run.ckg.users[user], grids)]


def _by_depth(readout: Readout, model: Any, user: int, item: int) -> np.ndarray:
    depths = torch.arange(1, model.max_depth + 1, device=model.embeddings.device)
    ends = (NodesAtDepth(torch.full_like(depths, node), depths) for node in (user, item))
    return readout.grid(*ends).numpy(force=True)
