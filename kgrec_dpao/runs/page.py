"""The page of one run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from kgrec_dpao.caller import spelled
from kgrec_dpao.dpao.selection import depth_pairs
from kgrec_dpao.evaluation.significance import Outcome, paired_test
from kgrec_dpao.evaluation.splits import affordable_users, held_out_part
from kgrec_dpao.inference.ids import item_name
from kgrec_dpao.models.readout import NodesAtDepth, Readout
from kgrec_dpao.pipeline.plan import stored_plan
from kgrec_dpao.printable import counted
from kgrec_dpao.reports import depth_figures, figures
from kgrec_dpao.reports.page import Page, Part, Picture, Table
from kgrec_dpao.reports.samples import sample_lists, users_by_activity
from kgrec_dpao.reports.summaries import Row, scored, summarise
from kgrec_dpao.reports.tables import breakdown_tables, number, sample_table, with_margin
from kgrec_dpao.reports.verdicts import Verdict, interval, listed
from kgrec_dpao.runs import parts_page
from kgrec_dpao.runs.baselines import baselines, standing
from kgrec_dpao.runs.habits import dpao_in_words, learned_habits
from kgrec_dpao.runs.record import RunRecord, trained_part
from kgrec_dpao.runs.state import RunState
from kgrec_dpao.training.trainers import make_trainer

_HEAT_MAP_USERS = 1000
_STANDINGS = {Outcome.BETTER: "above", Outcome.WORSE: "below", Outcome.NO_DIFFERENCE: "level with"}
_STOPS = {
    "patience": "because validation had stopped improving",
    "epochs": "at the limit of epochs",
    "time budget": "because its time ran out",
    "divergence": "because it diverged",
}


def run_page(run: RunState) -> Page:
    record, trained = run.record, trained_part(run.record)
    name = record["backbone"] + "+dpao" * record["dpao"]
    metric = trained["settings"].get("monitor", "ndcg@20")
    judge = _untested if len(run.test.users) == 0 else _tested
    verdict, leading, breakdowns = judge(run, name, metric)

    parts: list[Part] = [*parts_page.parts_tables(record), *leading]
    curve = [[row["seconds"], row["valid"]] for row in record.get("history", ()) if "valid" in row]
    fit = {**record, "name": trained["backbone"] + "+dpao" * trained["dpao"], "curve": curve}
    parts += [*breakdowns, *figures.learning_curves([fit], metric)]
    if "depths" in record:
        parts += [*_habits(run), *depth_figures.dpao_parts(record, metric), *_hop_weights(run)]
    parts += _read_at_all_depths(run, metric)
    parts += parts_page.trials_tables(record)
    parts.append(_settings(record))

    compare = spelled(python="kg.compare", shell="kgrec compare")
    details = [
        parts_page.parts_in_words(record),
        *dpao_in_words(run),
        _training_in_words(record),
        _changes_in_words(record),
        f"To see whether another model does better, run {compare}.",
    ]
    lines = replace(verdict, details=tuple(details)).lines
    return Page(" · ".join(filter(None, [name, run.ckg.name])), lines, parts, metric)


def _tested(run: RunState, name: str, metric: str) -> tuple[Verdict, list[Part], list[Part]]:
    """The verdict, the parts that back it, and the breakdowns."""
    most = affordable_users(run.scorer, len(run.ckg.items))
    scorers = {name: run.scorer} | baselines(run.ckg, run.record["refit"], run.record)
    own, *floors = (scored(run.ckg, one, run.record, metric, most) for one in scorers.values())
    rows = [summarise(title, [one]) for title, one in zip(scorers, [own, *floors], strict=True)]
    gaps = [paired_test(own.arrays["scores"], one.arrays["scores"], len(floors)) for one in floors]
    rule, gap = max(zip(rows[1:], gaps, strict=True), key=lambda pair: pair[1].base)
    side = _STANDINGS.get(gap.outcome, "not clearly above or below")
    verdict = Verdict(
        f"{name} reaches a test {metric} of {rows[0]['score']:.4f}, {side} the best simple "
        f"rule, {rule['name']}.",
        f"That rule has {gap.base:.4f}. On {counted(gap.users, 'user')}, the gap is "
        f"{interval(gap)}.",
    )
    cells = [[row["name"], with_margin(row["score"], row["margin"])] for row in rows]
    caption = (
        "A useful model beats the simple rules that are listed below it. Each ± is the 95% "
        "interval of that score alone; the verdict pairs the users, and so sees smaller gaps."
    )
    leaderboard = Table("Leaderboard", ["Model", f"Test {metric}"], cells, caption)
    metrics = _metrics({row["name"]: row["test"] for row in rows}, "Test metrics")
    by_activity = figures.by_activity(rows[0], rule, metric)
    breakdowns: list[Part] = [by_activity, *breakdown_tables(rows, metric)]
    return verdict, [leaderboard, sample_table(rows[0]), metrics], breakdowns


def _untested(run: RunState, name: str, metric: str) -> tuple[Verdict, list[Part], list[Part]]:
    """As ``_tested``, for a run whose graph has no test part, or no longer has one."""
    task = run.test
    task = replace(task, users=users_by_activity(task.known))
    sample = sample_lists(run.ckg, task, task.lists(run.scorer, 10))
    parts: list[Part] = [sample_table({"name": name, "sample": sample})]
    estimates = run.record.get("estimates", {})
    measured = {part: estimates[part] for part in ("test", "valid") if estimates.get(part)}
    if not measured:
        decision = "No user has both a history and test pairs, so this run cannot be scored."
        return Verdict(decision), parts, []

    part, scores = next(iter(measured.items()))
    metric = metric if metric in scores else "ndcg@20"
    words, users = {"test": "test", "valid": "validation"}, estimates["counts"][part]
    floors = run.record.get("baselines", {})
    later = spelled(python="kg.evaluate", shell="kgrec evaluate --interactions")
    advice = f"To score the run as it is now, give later events to {later}."
    verdict = Verdict(
        f"{name} reached a {words[part]} {metric} of {scores[metric]:.4f} before it learned its "
        f"held-out events, on {counted(users['evaluated_users'], 'user')}.",
        f"{standing(run, metric)} {advice}".lstrip(),
    )
    columns = {f"{name}, {words[part]}": scores for part, scores in measured.items()}
    columns |= {f"{title}, {words[part]}": floor for title, floor in floors.items()}
    return verdict, [*parts, _metrics(columns, "Estimated metrics", ("@10", "@20"))], []


def _metrics(columns: Mapping[str, Row], title: str, cutoffs: tuple[str, ...] = ("",)) -> Table:
    names = [name for name in next(iter(columns.values())) if name.endswith(cutoffs)]
    cells = [[name, *(number(column.get(name)) for column in columns.values())] for name in names]
    return Table(title, ["Metric", *columns], cells, "Means over the users. Higher is better.")


def _training_in_words(record: RunRecord) -> str:
    took = f"Training took {record['seconds']:.1f} s."
    if "stopped_by" not in record:
        return took
    stop, kept, epochs = record["stopped_by"], record["best_epoch"], record["epochs"]
    subject = "The graph model" if "parts" in record else "It"
    advice = ", so longer training may gain more" * (kept == epochs and stop != "divergence")
    return f"{took} {subject} kept epoch {kept} of {epochs} and stopped {_STOPS[stop]}{advice}."


def _changes_in_words(record: RunRecord) -> str:
    events = sum(update["events"] for update in record.get("updates", ()))
    changes = {
        f"taken in {counted(events, 'new event')}": "updates",
        f"added {counted(record.get('added_items', 0), 'item')}": "added_items",
        f"forgotten {counted(record.get('forgotten_users', 0), 'user')}": "forgotten_users",
    }
    made = [words for words, key in changes.items() if record.get(key)]
    return f"Since its training it has {listed(made)}." if made else ""


def _habits(run: RunState) -> list[Table]:
    """No user is named, since a page is passed around."""
    if not (habits := learned_habits(run)):
        return []
    weight = "The weight is what having had an item adds to its score."
    items, groups = ("Item", "Weight", "+.1f"), ("Group", "Past items in their top 10", ".0%")
    tables = (
        ("Bought again", *items, f"The items that DPAO most readily offers again. {weight}"),
        ("Bought once", *items, f"Those that it least readily offers again. {weight}"),
        (
            "Regulars and explorers",
            *groups,
            "The users in groups, by how often they came back for an item, and what they get.",
        ),
    )
    return [
        Table(
            title,
            [first, "Users", "Came back for it", last],
            [[x.name, f"{x.size:,}", f"{x.repeated:.0%}", format(x.favour, form)] for x in rows],
            caption,
        )
        for (title, first, last, form, caption), rows in zip(tables, habits, strict=True)
    ]


def _hop_weights(run: RunState) -> list[Picture]:
    if run.record.get("readout_check", {}).get("kept", "plain") == "plain":
        return []
    table, weights, degrees = run.depths(), {}, {}
    names = [name.removesuffix("_weight") for name in table.filter(like="_weight")]
    for column, side in enumerate(("user", "item")):
        weights[side] = table[table["type"] == side].filter(like="_weight").to_numpy()
        degrees[side] = np.bincount(run.ckg.train[:, column], minlength=len(weights[side]))
    return [depth_figures.hop_weights(names, weights, degrees)]


def _settings(record: RunRecord) -> Table:
    chosen = record.get("chosen_settings", {})
    values = trained_part(record)["settings"] | chosen
    cells = [
        [key, str(x).lower() if isinstance(x, bool) else str(x)]
        for key, x in sorted(values.items())
        if x is not None
    ]
    owner = trained_part(record)["backbone"] if "parts" in record else "this run"
    caption = f"Every setting of {owner} that has a value, in the form that train takes."
    caption += f" Validation chose {listed(sorted(chosen))}." if chosen else ""
    return Table("Settings", ["Setting", "Value"], cells, caption)


def _read_at_all_depths(run: RunState, metric: str) -> list[Picture]:
    """The heat maps that need the model itself."""
    stored = run.recommender.stored
    if not stored.model_class.depth_sides:
        return []
    model: Any = stored.model
    if model.max_depth == 1:
        return []
    config: Any = stored_plan(trained_part(run.record), run.own_classes).training
    readout, pictures = make_trainer(model, config).readout(model.max_depth), []
    valid = held_out_part(run.ckg, "valid").sample(_HEAT_MAP_USERS)
    if len(valid.users) and not (run.record["refit"] or "depth_check" in run.record):
        scores = {
            pair: valid.scores(readout.scorer(model.paired_depths(*pair)), metric).mean()
            for pair in depth_pairs(model)
        }
        pictures.append(depth_figures.depth_heat_map(scores, metric))
    history = model.data.interactions
    active = np.flatnonzero(np.diff(history.indptr))
    user = int(active[np.diff(history.indptr)[active].argsort(kind="stable")[len(active) // 2]])
    grids = {
        item_name(run.ckg, item): _by_depth(readout, model, user, model.data.n_users + int(item))
        for item in history[[user]].indices[:2]
    }
    return [*pictures, depth_figures.score_heat_maps(run.ckg.users[user], grids)]


def _by_depth(readout: Readout, model: Any, user: int, item: int) -> np.ndarray:
    depths = torch.arange(1, model.max_depth + 1, device=model.embeddings.device)
    ends = (NodesAtDepth(torch.full_like(depths, node), depths) for node in (user, item))
    return readout.grid(*ends).numpy(force=True)
