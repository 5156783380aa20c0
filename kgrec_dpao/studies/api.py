"""The four studies. Their commands call these functions too."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from kgrec_dpao.callbacks import Step, Summary
from kgrec_dpao.callbacks.base import CallbackList, Callbacks
from kgrec_dpao.caller import called_from, option
from kgrec_dpao.data.datasets.folder import is_dataset_name
from kgrec_dpao.errors import DataError, UsageError
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.ckg_format import CKG_FORMAT
from kgrec_dpao.models.base import Model
from kgrec_dpao.models.lookup import installed_backbones
from kgrec_dpao.pipeline.plan import Plan
from kgrec_dpao.reports.verdicts import BEFORE_COMMAND
from kgrec_dpao.runs.train import find_graph
from kgrec_dpao.settings import plain_settings
from kgrec_dpao.storage import PathLike, staged, write_json
from kgrec_dpao.studies import backtests, comparing, presets
from kgrec_dpao.studies import depth_study as depths
from kgrec_dpao.studies.graph_study import graph_study
from kgrec_dpao.studies.jobs import study_plan
from kgrec_dpao.studies.options import StudyOptions
from kgrec_dpao.studies.pages import study_page
from kgrec_dpao.studies.result import StudyResult
from kgrec_dpao.studies.search import Budget, Trial
from kgrec_dpao.studies.study import Results, Study
from kgrec_dpao.studies.tuning import Tuning, best_settings, verdict_on

Competitor = str | type[Model] | Mapping[str, Any]
_METRIC = "ndcg@20"
_COMMON_OPTIONS = ("metric", "seed", "jobs", "ray", "threads", "device", "force")


def tune(
    ckg: CKG | PathLike | None = None,
    backbone: str | type[Model] = "kgin",
    dpao: bool = False,
    *,
    trials: int | None = None,
    time_budget: float | None = None,
    out: PathLike | None = None,
    callbacks: Callbacks | None = None,
    **settings: Any,
) -> StudyResult:
    """Search a model's hyperparameters on validation. The result's ``settings`` are the best.

    Args:
        ckg: A graph, or the name or folder of a stored one. By default, the one built last.
        backbone: A model's name, ``MODULE:CLASS``, or a class.
        trials: The most trials, by default 40. Trial 0 has the model's defaults.
        time_budget: Seconds for all trials together. Without it and without ``trials``, a second
            for each 1,000 training pairs.
        out: The study's folder, in which the same call resumes it. By default nothing is kept.
        callbacks: Their ``on_trial`` hears of each trial.
        settings: Hyperparameters that stay fixed, and the options that every study takes:
            ``metric``, ``seed``, ``jobs``, ``ray``, ``threads``, ``device`` and ``force``. These
            mean what the commands' flags of the same names mean.

    >>> import kgrec_dpao as kg
    >>> tuned = kg.tune("demo", "ease", trials=2)
    >>> tuned.table["trial"].tolist()
    [0, 1]
    >>> run = kg.train("demo", "ease", **tuned.settings)
    """
    options = _options(settings, trials=trials, time_budget=time_budget, out=out)
    metric, listeners = options.metric or _METRIC, CallbackList(callbacks)
    plan = study_plan(backbone, dpao, settings, metric)
    if plan.model.tunes_itself:
        raise UsageError(f"{plan.backbone} tunes itself; use it with train or compare.")
    graph, tuning = _graph(ckg, "valid"), Tuning(plan, metric, options.seed)
    plan.check_suits(graph)
    tuning.check_space()
    budget = Budget.of(len(graph.train), options.time_budget, options.trials)
    name, about = f"tune {plan.name}", {"dataset": graph.name, "seed": options.seed}
    about |= {"backbone": plan.backbone, "dpao": bool(plan.dpao)}

    def report(trial: Trial) -> None:
        if trial["state"] != "failed":
            figures = {"valid": trial["score"], "seconds": trial["seconds"]}
            listeners.step("trial", Step("tune", trial["number"], figures, trial["settings"]))

    with (
        options.opened("tune", graph, {"model": plan.question(), "seed": options.seed}) as study,
        listeners.running(Summary(name, about | dict(plan.asked))),
    ):
        found = best_settings(study, tuning, budget, report)
        best, scores = plan.given(found["best"]["settings"]), {metric: found["best"]["score"]}
        listeners.end(lambda: Summary(name, about | dict(best.asked), scores))
        found |= {"backbone": plan.name} | verdict_on(found).record()
        return _concluded(study, _with_command(study, found, ckg, best, options), options, settings)


def compare(
    ckg: CKG | PathLike | None = None,
    models: Competitor | Iterable[Competitor] | None = None,
    *,
    besides: Competitor | Iterable[Competitor] = (),
    seeds: int = 3,
    trials: int | None = None,
    time_budget: float | None = None,
    windows: int = 1,
    preset: str | None = None,
    tolerance: float = 0.02,
    out: PathLike | None = None,
    **options: Any,
) -> StudyResult:
    """Tune models with equal budgets, test each from several seeds, and say which to deploy.

    Args:
        models: Each is a name such as ``kgin+dpao``, a class, or a mapping such as
            ``{"backbone": MyNet, "dpao": True, "dim": 32}``, whose settings stay fixed. By default,
            ``auto``, and the baselines and graph models that suit the data.
        besides: Models to add to those.
        time_budget: Seconds for each model's tuning, and again for each of its final runs.
        windows: Back-test in this many rolling windows of time.
        preset: ``paper`` takes the models, recipes and grids of Ananyeva et al. (2022).
        tolerance: The share of the score that is too small to matter.
        options: The options that every study takes; see ``tune``.

    >>> import kgrec_dpao as kg
    >>> kg.compare("demo", ["pop", "ease"], trials=1).table["model"].tolist()
    ['ease', 'pop']
    """
    limits = {"seeds": seeds, "trials": trials, "time_budget": time_budget, "windows": windows}
    chosen = _options(options, out=out, tolerance=tolerance, **limits)
    for name in options:
        raise UsageError(
            f"compare has no option {name!r}. A setting belongs to one model, as in "
            f"models=[{{'backbone': 'kgin', {name!r}: ...}}]."
        )
    if preset not in (None, "paper"):
        raise UsageError(f"Unknown preset {preset!r}; the only one is 'paper'.")
    graph, seed = _graph(ckg, "valid", "test"), chosen.seed
    if models is None:
        models = presets.PAPER_MODELS if preset else comparing.usual_models(graph)
    metric = chosen.metric or (presets.PAPER_METRIC if preset else _METRIC)
    tunings = _tunings([*_listed(models), *_listed(besides)], metric, seed, preset)
    budget = Budget.of(len(graph.train), chosen.time_budget, chosen.trials)
    question = {"metric": metric, "budget": vars(budget), "preset": preset, "seed": seed}
    rolling = backtests.usable_windows(graph, chosen.windows) if chosen.windows > 1 else []
    run = partial(
        comparing.comparison,
        tunings=tunings,
        budget=budget,
        n_seeds=chosen.seeds,
        tolerance=chosen.tolerance,
    )
    with chosen.opened("compare", graph, question) as study:
        found = backtests.with_backtests(study, run, rolling) if rolling else run(study)
        for one, row in product(tunings, found["models"]):
            if one.plan.name == row["name"] == found["answer"]:
                best = one.plan.given(row["settings"])
                found = _with_command(study, found, ckg, best, chosen, final=True)
        return _concluded(study, found, chosen, {})


def kg_test(
    ckg: CKG | PathLike | None = None,
    backbone: str | type[Model] = "kgin",
    dpao: bool = False,
    *,
    seeds: int = 3,
    by_relation: bool = False,
    time_budget: float | None = None,
    out: PathLike | None = None,
    **settings: Any,
) -> StudyResult:
    """Say whether the knowledge graph helps a model, against no graph and a shuffled one.

    Args:
        by_relation: Also leave out each of the 12 largest relations in turn.
        time_budget: Seconds for each training.
        settings: Hyperparameters, and the options that every study takes; see ``tune``.

    >>> import kgrec_dpao as kg
    >>> kg.kg_test("demo", "cke", seeds=1, epochs=1).table["items"].tolist()
    ['all', 'rare']
    """
    options = _options(settings, seeds=seeds, time_budget=time_budget, out=out)
    plan = study_plan(backbone, dpao, settings, options.metric or _METRIC)
    if not (plan.model.needs_triples or plan.model.uses_triples):
        advice = "if it does, set uses_triples = True on it" if plan.own else "try kgin"
        raise UsageError(f"{plan.backbone} does not use the knowledge graph; {advice}.")
    graph, seconds = _graph(ckg, "valid", "test"), options.time_budget
    if len(graph.triples) == 0:
        tables = f"{option('items')} or {option('triples')}"
        raise UsageError(f"This data has no triples to test; build it with {tables}.")
    question = {"model": plan.question(), "time_budget": seconds}
    with options.opened("kg-test", graph, question) as study:
        found = graph_study(study, plan, options.seed_range, seconds, by_relation)
        return _concluded(study, found, options, settings)


def depth_study(
    ckg: CKG | PathLike | None = None,
    backbone: str | type[Model] = "kgin",
    *,
    arms: str | Iterable[str] = (),
    seeds: int = 5,
    time_budget: float | None = None,
    out: PathLike | None = None,
    **settings: Any,
) -> StudyResult:
    """Say whether DPAO's depths beat fixed, random and shuffled ones.

    Args:
        arms: The arms to run besides DPAO and the fixed depths. By default, all.
        time_budget: Seconds for each training.
        settings: Hyperparameters, and the options that every study takes; see ``tune``.

    >>> import kgrec_dpao as kg
    >>> study = kg.depth_study("demo", "lightgcn", arms=["dpao"], seeds=1, depth=2, epochs=1)
    >>> study.table["arm"].tolist()
    ['depth-1', 'depth-2', 'dpao']
    """
    options = _options(settings, seeds=seeds, time_budget=time_budget, out=out)
    plan = study_plan(backbone, True, settings, options.metric or _METRIC)
    if plan.training is None:
        raise UsageError(f"{plan.backbone} has no layers of its own; name its graph model.")
    chosen, graph = depths.choose_arms(_listed(arms)), _graph(ckg, "valid", "test")
    plan.check_suits(graph)
    question = {"model": plan.question(), "time_budget": options.time_budget}
    with options.opened("depth-study", graph, question) as study:
        found = depths.depth_study(study, plan, chosen, options.seed_range, options.time_budget)
        return _concluded(study, found, options, settings)


def _options(keywords: dict[str, Any], **named: Any) -> StudyOptions:
    """Take the options that every study has out of ``keywords``."""
    common = {name: keywords.pop(name) for name in _COMMON_OPTIONS if name in keywords}
    return StudyOptions.pick(common | named)


def _listed(values: Any) -> list[Any]:
    """From a list, one value, or names as a command line separates them."""
    if isinstance(values, str):
        return values.replace(",", " ").split()
    return [values] if isinstance(values, type | Mapping) else list(values)


def _graph(dataset: CKG | PathLike | None, *parts: Any) -> CKG:
    ckg = find_graph(dataset)
    for part in parts:
        if len(held_out_part(ckg, part).users) < 2:
            raise DataError(
                f"Fewer than two users have both training and {part} pairs, which is too few to "
                f"judge by; build the graph from more data or with another {option('split')}."
            )
    return ckg


def _tunings(
    models: Sequence[Competitor], metric: str, seed: int, preset: str | None
) -> list[Tuning]:
    found: dict[str, Tuning] = {}
    for model in models:
        settings = dict(model) if isinstance(model, Mapping) else {"backbone": model}
        if "backbone" not in settings:
            raise UsageError(
                f"{model} names no backbone, as {{'backbone': 'kgin', 'dim': 32}} does."
            )
        plan = study_plan(
            settings.pop("backbone"), bool(settings.pop("dpao", False)), settings, metric
        )
        one = (presets.paper_tuning if preset else Tuning)(plan, metric, seed)
        one = replace(one, fixed=plain_settings(settings))
        if found.setdefault(plan.name, one).key != one.key:
            raise UsageError(
                f"Two different models are called {plan.name}; make one of them a subclass "
                "with another name."
            )
        one.check_space()
    if not found:
        raise UsageError(f"Name at least one model, as in {option('models', 'ease,kgin')}.")
    return list(found.values())


def _with_command(
    study: Study,
    found: Results,
    dataset: CKG | PathLike | None,
    plan: Plan,
    options: StudyOptions,
    final: bool = False,
) -> Results:
    """Store the plan's settings, and add the command that trains it from any working folder.

    There is none where the command line has no name for the graph or for the class.
    """
    found = found | {"settings": dict(plan.asked)}
    if options.out is None:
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
    flags = {"dataset": graph, "backbone": plan.backbone, "dpao": bool(plan.dpao)}
    flags |= {"config": config.resolve(), "final": final}
    with called_from("shell"):
        command = " ".join(["kgrec train", *(option(*flag) for flag in flags.items() if flag[1])])
    return found | {"command": command, "verdict": [*found["verdict"], BEFORE_COMMAND + command]}


def _concluded(
    study: Study, results: Results, options: StudyOptions, fixed: Mapping[str, Any]
) -> StudyResult:
    results = study.conclude(results | {"fixed": plain_settings(fixed)})
    if options.out is None:
        return StudyResult(results)
    page = study_page(results)
    page.write_html(study.files.claim(study.folder / "report.html"), force=True)
    for name in page.table_files():
        study.files.claim(study.folder / "tables" / name)
    page.write_tables(study.folder / "tables", force=True)
    return StudyResult(results, study.folder)
