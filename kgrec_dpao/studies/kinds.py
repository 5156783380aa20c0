"""The four studies, as both their commands and their functions run them."""

import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256
from itertools import product
from pathlib import Path
from typing import Any

from kgrec_dpao.callbacks import Step, Summary
from kgrec_dpao.callbacks.base import CallbackList, Callbacks
from kgrec_dpao.data.datasets.folder import is_dataset_name
from kgrec_dpao.errors import UsageError
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.ckg_format import CKG_FORMAT
from kgrec_dpao.models.lookup import Backbone, installed_backbones
from kgrec_dpao.pipeline.plan import Plan
from kgrec_dpao.reports.verdicts import BEFORE_COMMAND
from kgrec_dpao.runs.train import find_graph
from kgrec_dpao.settings import plain_settings
from kgrec_dpao.storage import PathLike, staged, write_json
from kgrec_dpao.studies import backtests, comparing, presets, tuning
from kgrec_dpao.studies import depth_study as depths
from kgrec_dpao.studies.graph_study import graph_study
from kgrec_dpao.studies.jobs import check_has_pairs, study_plan
from kgrec_dpao.studies.options import StudyOptions
from kgrec_dpao.studies.pages import study_page
from kgrec_dpao.studies.result import StudyResult
from kgrec_dpao.studies.study import Results, Study
from kgrec_dpao.tuning.trials import Trial
from kgrec_dpao.tuning.tuner import Budget

METRIC = "ndcg@20"
Dataset = CKG | PathLike | None
Competitor = Backbone | Mapping[str, Any]  # a mapping has backbone, and maybe dpao and settings


def plan_for(
    backbone: Backbone, dpao: bool, settings: Mapping[str, Any], options: StudyOptions
) -> Plan:
    return study_plan(backbone, dpao, settings, options.metric or METRIC)


def tune(
    dataset: Dataset, plan: Plan, options: StudyOptions, callbacks: Callbacks | None = None
) -> StudyResult:
    if plan.model.tunes_itself:
        raise UsageError(f"{plan.backbone} tunes itself; use it with train or compare.")
    ckg, listeners = _graph(dataset, "valid"), CallbackList(callbacks)
    plan.check_suits(ckg)
    search = tuning.Tuning(plan, options.metric or METRIC, options.seed)
    search.check_space()
    budget = Budget.of(len(ckg.train), options.time_budget, options.trials)
    about = {
        "backbone": plan.backbone,
        "dpao": bool(plan.dpao),
        "dataset": ckg.name,
        "seed": search.seed,
    }

    def report(trial: Trial) -> None:
        if trial["state"] != "failed":
            figures = {"valid": trial["score"], "seconds": trial["seconds"]}
            listeners.step("trial", Step("tune", trial["number"], figures, trial["settings"]))

    with (
        options.opened("tune", ckg, {"model": plan.question(), "seed": search.seed}) as study,
        listeners.running(Summary(f"tune {plan.name}", about | dict(plan.asked))),
    ):
        found = tuning.tune(study, search, budget, report)
        best = found["best"]
        settings, scores = plan.given(best["settings"]).asked, {search.metric: best["score"]}
        listeners.end(lambda: Summary(f"tune {plan.name}", about | dict(settings), scores))
        found |= {"backbone": plan.name} | tuning.verdict_on(found).record()
        found = _with_command(study, found, dataset, plan.given(best["settings"]), options)
        return _concluded(study, found, options)


def compare(
    dataset: Dataset,
    models: Sequence[Competitor] | None,
    preset: str | None,
    options: StudyOptions,
    besides: Sequence[Competitor] = (),
) -> StudyResult:
    """Without ``models``, the preset's or the usual ones. Those ``besides`` are added."""
    if preset not in (None, "paper"):
        raise UsageError(f"Unknown preset {preset!r}; the only one is 'paper'.")
    ckg = _graph(dataset, "valid", "test")
    if models is None:
        models = presets.PAPER_MODELS.split(",") if preset else comparing.usual_models(ckg)
    metric = options.metric or (presets.PAPER_METRIC if preset else METRIC)
    tunings = _tunings([*models, *besides], metric, options.seed, preset)
    budget = Budget.of(len(ckg.train), options.time_budget, options.trials)
    question = {"metric": metric, "budget": vars(budget), "preset": preset, "seed": options.seed}
    rolling = backtests.usable_windows(ckg, options.windows) if options.windows > 1 else []
    compare_in = partial(
        comparing.compare,
        tunings=tunings,
        budget=budget,
        n_seeds=options.seeds,
        tolerance=options.tolerance,
    )
    with options.opened("compare", ckg, question) as study:
        found = (
            backtests.with_backtests(study, compare_in, rolling) if rolling else compare_in(study)
        )
        for one, row in product(tunings, found["models"]):
            if one.plan.name == row["name"] == found["answer"]:
                best = one.plan.given(row["settings"])
                found = _with_command(study, found, dataset, best, options, "--final")
        return _concluded(study, found, options)


def kg_test(dataset: Dataset, plan: Plan, by_relation: bool, options: StudyOptions) -> StudyResult:
    if not (plan.model.needs_triples or plan.model.uses_triples):
        advice = "if it does, set uses_triples = True on it" if plan.own else "try --backbone kgin"
        raise UsageError(f"{plan.backbone} does not use the knowledge graph; {advice}.")
    ckg, seconds = _graph(dataset, "valid", "test"), options.time_budget
    if len(ckg.triples) == 0:
        raise UsageError("This data has no triples to test; build it with --items or --triples.")
    question = {"model": plan.question(), "time_budget": seconds}
    with options.opened("kg-test", ckg, question) as study:
        found = graph_study(study, plan, options.seed_range, seconds, by_relation)
        return _concluded(study, found, options)


def depth_study(
    dataset: Dataset, plan: Plan, arms: Iterable[str], options: StudyOptions
) -> StudyResult:
    if plan.training is None:
        raise UsageError(f"{plan.backbone} has no layers of its own; name its graph model.")
    chosen, ckg = depths.choose_arms(arms), _graph(dataset, "valid", "test")
    plan.check_suits(ckg)
    question = {"model": plan.question(), "time_budget": options.time_budget}
    with options.opened("depth-study", ckg, question) as study:
        found = depths.depth_study(study, plan, chosen, options.seed_range, options.time_budget)
        return _concluded(study, found, options)


def _graph(dataset: Dataset, *parts: str) -> CKG:
    ckg = find_graph(dataset)
    check_has_pairs(ckg, *parts)
    return ckg


def _tunings(
    models: Sequence[Competitor], metric: str, seed: int, preset: str | None
) -> list[tuning.Tuning]:
    found: dict[str, tuning.Tuning] = {}
    for model in models:
        settings = dict(model) if isinstance(model, Mapping) else {"backbone": model}
        if "backbone" not in settings:
            raise UsageError(
                f"{model} names no backbone, as {{'backbone': 'kgin', 'dim': 32}} does."
            )
        plan = study_plan(
            settings.pop("backbone"), bool(settings.pop("dpao", False)), settings, metric
        )
        one = (presets.paper_tuning if preset else tuning.Tuning)(plan, metric, seed)
        if settings:
            fixed = json.dumps(plain_settings(settings), sort_keys=True)
            one = replace(one, variant=sha256(fixed.encode()).hexdigest()[:6])
        if found.setdefault(plan.name, one).key != one.key:
            raise UsageError(
                f"Two different models are called {plan.name}; make one of them a subclass "
                "with another name."
            )
        one.check_space()
    if not found:
        raise UsageError("Name at least one model, as in --models ease,kgin.")
    return list(found.values())


def _with_command(
    study: Study, found: Results, dataset: Dataset, plan: Plan, options: StudyOptions, *flags: str
) -> Results:
    """Store the plan's settings, and add the command that trains it from any working folder.

    There is none where the command line has no name for the graph or for the class.
    """
    found = found | {"settings": dict(plan.asked)}
    if options.is_temporary:
        return found
    with staged(study.files.claim(config := study.folder / "best.json")) as draft:
        write_json(draft, dict(plan.asked), indent=1)
    found = found | {"config": str(config)}
    is_named = all(
        name == plan.backbone and (":" in name or name in installed_backbones())
        for name in plan.own
    )
    if isinstance(dataset, CKG) or not is_named:
        return found
    graph = str(dataset or study.ckg.name)
    if CKG_FORMAT.holds(Path(graph)) or not is_dataset_name(graph):
        graph = str(Path(graph).resolve())
    words = ["kgrec", "train", "--dataset", graph, "--backbone", plan.backbone]
    words += [*["--dpao"] * bool(plan.dpao), "--config", str(config.resolve()), *flags]
    command = shlex.join(words)
    return found | {"command": command, "verdict": [*found["verdict"], BEFORE_COMMAND + command]}


def _concluded(study: Study, results: Results, options: StudyOptions) -> StudyResult:
    results = study.conclude(results)
    if options.is_temporary:
        return StudyResult(results)
    page = study_page(results)
    page.write_html(study.files.claim(study.folder / "report.html"), force=True)
    for name in page.table_files():
        study.files.claim(study.folder / "tables" / name)
    page.write_tables(study.folder / "tables", force=True)
    return StudyResult(results, study.folder)
