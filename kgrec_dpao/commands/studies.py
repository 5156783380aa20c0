"""The commands that run many trainings: ``tune``, ``compare``, ``kg-test`` and ``depth-study``."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kgrec_dpao.commands.options import (
    Command,
    compute_options,
    dataset_option,
    finite_seconds,
    force_option,
    json_option,
    print_json,
    set_option,
)
from kgrec_dpao.commands.printing import print_lines, print_table
from kgrec_dpao.errors import UsageError

if TYPE_CHECKING:
    from kgrec_dpao.experiments.jobs import Entry
    from kgrec_dpao.experiments.study import Study
    from kgrec_dpao.graph.ckg import CKG

logger = logging.getLogger(__name__)
_METRIC = "ndcg@20"


def _metric(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    from kgrec_dpao.evaluation.metrics import metric_name

    try:
        return text and metric_name(text)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from error


def _study_options(budget_help: str) -> Callable[[Command], Command]:
    options = [
        dataset_option,
        click.option(
            "--out",
            type=click.Path(path_type=Path),
            metavar="DIR",
            help="The study's folder; a study there is resumed.  [default: one under ./runs]",
        ),
        click.option(
            "--time-budget",
            type=click.FloatRange(0, min_open=True),
            callback=finite_seconds,
            metavar="SECONDS",
            help=budget_help,
        ),
        click.option(
            "--metric", callback=_metric, help=f"The metric to compare by.  [default: {_METRIC}]"
        ),
        click.option(
            "--jobs", type=click.IntRange(1, 64), default=1, help="Trainings to run in parallel."
        ),
        click.option("--ray", metavar="ADDRESS", help="Train on a Ray cluster; local starts one."),
        compute_options,
        force_option,
        json_option,
    ]

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _seeds_option(default: int) -> Callable[[Command], Command]:
    return click.option(
        "--seeds",
        type=click.IntRange(1, 100),
        default=default,
        show_default=True,
        help="The number of seeds, counting up from --seed.",
    )


_backbone_option = click.option(
    "--backbone", "--model", default="kgin", show_default=True, metavar="NAME", help="The model."
)
_dpao_option = click.option("--dpao", is_flag=True, help="Train it with DPAO.")
_trials_option = click.option(
    "--trials", type=click.IntRange(1, 10_000), help="The most trials for a model.  [default: 40]"
)
_SIZED = "[default: a second per 1,000 training pairs, unless --trials is given]"
_EACH_RUN = "For each training.  [default: until it stops early]"


@click.command()
@_backbone_option
@_dpao_option
@set_option
@_trials_option
@_study_options(f"For all trials together.  {_SIZED}")
def tune(
    backbone: str, dpao: bool, overrides: dict[str, str], trials: int | None, **options: Any
) -> None:
    """Tune a model's hyperparameters on validation.

    Settings given with --set stay fixed.
    """
    from kgrec_dpao.experiments import tuning
    from kgrec_dpao.storage import staged, write_json
    from kgrec_dpao.tuning.tuner import Budget

    entry, ckg = _entry(backbone, dpao, overrides, options), _graph(options, "valid")
    entry.plan().check_suits(ckg)
    plan = tuning.Tuning(entry, options["metric"] or _METRIC, options["seed"])
    with _opened("tune", ckg, {"model": vars(entry), "seed": plan.seed}, options) as study:
        found = tuning.tune(study, plan, Budget.of(len(ckg.train), options["time_budget"], trials))
        best, config = found["best"], study.folder / "best.json"
        with staged(study.files.claim(config)) as draft:
            write_json(draft, entry.given(best["settings"]).settings, indent=1)
        flags = f"--backbone {entry.backbone}{' --dpao' * entry.dpao} --config {config}"
        verdict = [
            f"Trial {best['number']} of {len(found['trials'])} is best, with a validation "
            f"{plan.metric} of {best['score']:.4f}; the defaults give "
            f"{found['trials'][0]['score']:.4f}.",
            f"To use it: kgrec train {flags}",
        ]
        found |= {"backbone": entry.name, "verdict": verdict, "config": str(config)}
        _conclude(study, found, options)


@click.command()
@click.option(
    "--models",
    metavar="A,B,C",
    help="Names, such as ease,kgin,kgin+dpao,auto.  [default: pop,itemknn,ease,lightgcn and, where "
    "they apply, kgin,trending,buy-again]",
)
@click.option(
    "--preset",
    type=click.Choice(["paper"], case_sensitive=False),
    help="The models, recipes, grids and metric of Ananyeva et al. (2022).",
)
@click.option(
    "--windows",
    type=click.IntRange(1, 100),
    default=1,
    metavar="N",
    help="Back-test in N rolling windows, of which the graph's split by time is the last.",
)
@_seeds_option(3)
@_trials_option
@_study_options(f"For each model's tuning, and for each of its final runs.  {_SIZED}")
def compare(
    models: str | None,
    preset: str | None,
    windows: int,
    seeds: int,
    trials: int | None,
    **options: Any,
) -> None:
    """Tune models with equal budgets, and say which to deploy."""
    from kgrec_dpao.experiments import backtests, comparing, presets
    from kgrec_dpao.experiments.jobs import Entry
    from kgrec_dpao.experiments.tuning import Tuning
    from kgrec_dpao.tuning.tuner import Budget

    ckg = _graph(options, "valid", "test")
    usual = ",".join(comparing.usual_models(ckg))
    names = (models or (presets.PAPER_MODELS if preset else usual)).replace(",", " ").split()
    metric = options["metric"] or (presets.PAPER_METRIC if preset else _METRIC)
    entries = {entry.name: entry for entry in (Entry.named(name, metric) for name in names)}
    if not entries:
        raise UsageError("Name at least one model, as in --models ease,kgin.")
    make = presets.paper_tuning if preset else Tuning
    tunings = [make(entry, metric, options["seed"]) for entry in entries.values()]
    budget = Budget.of(len(ckg.train), options["time_budget"], trials)
    question = {"metric": metric, "budget": vars(budget), "preset": preset, "seed": options["seed"]}
    rolling = backtests.usable_windows(ckg, windows) if windows > 1 else []
    compare_in = partial(comparing.compare, tunings=tunings, budget=budget, n_seeds=seeds)
    with _opened("compare", ckg, question, options) as study:
        found = (
            backtests.with_backtests(study, compare_in, rolling) if rolling else compare_in(study)
        )
        _conclude(study, found, options)


@click.command("kg-test")
@_backbone_option
@_dpao_option
@set_option
@click.option("--by-relation", is_flag=True, help="Also drop each of the 12 largest relations.")
@_seeds_option(3)
@_study_options(_EACH_RUN)
def kg_test(
    backbone: str,
    dpao: bool,
    overrides: dict[str, str],
    by_relation: bool,
    seeds: int,
    **options: Any,
) -> None:
    """Say whether the knowledge graph helps, against no graph and a shuffled one."""
    from kgrec_dpao.experiments.graph_study import graph_study

    entry, seconds = _entry(backbone, dpao, overrides, options), options["time_budget"]
    if not (entry.plan().model.needs_triples or entry.plan().model.uses_triples):
        raise UsageError(f"{entry.backbone} does not use the knowledge graph; try --backbone kgin.")
    ckg = _graph(options, "valid", "test")
    if len(ckg.triples) == 0:
        raise UsageError("This data has no triples to test; build it with --items or --triples.")
    with _opened("kg-test", ckg, {"model": vars(entry), "time_budget": seconds}, options) as study:
        chosen = range(options["seed"], options["seed"] + seeds)
        _conclude(study, graph_study(study, entry, chosen, seconds, by_relation), options)


@click.command("depth-study")
@_backbone_option
@set_option
@click.option(
    "--arms",
    default="",
    metavar="A,B,C",
    help="Arms to run besides dpao and the fixed depths, such as shuffled,ease.  [default: all]",
)
@_seeds_option(5)
@_study_options(_EACH_RUN)
def depth_study(
    backbone: str, overrides: dict[str, str], arms: str, seeds: int, **options: Any
) -> None:
    """Say whether DPAO's depths beat fixed, random and shuffled ones."""
    from kgrec_dpao.experiments import depth_study as depths

    entry, seconds = _entry(backbone, True, overrides, options), options["time_budget"]
    chosen_arms, ckg = depths.choose_arms(arms.split(",")), _graph(options, "valid", "test")
    entry.plan().check_suits(ckg)
    question = {"model": vars(entry), "time_budget": seconds}
    with _opened("depth-study", ckg, question, options) as study:
        chosen = range(options["seed"], options["seed"] + seeds)
        _conclude(study, depths.depth_study(study, entry, chosen_arms, chosen, seconds), options)


def _entry(
    backbone: str, dpao: bool, overrides: dict[str, str], options: Mapping[str, Any]
) -> "Entry":
    from kgrec_dpao.experiments.jobs import Entry

    entry = Entry.named(backbone + "+dpao" * dpao, options["metric"] or _METRIC).given(overrides)
    entry.plan()
    return entry


def _graph(options: Mapping[str, Any], *parts: str) -> "CKG":
    from kgrec_dpao.experiments.jobs import check_has_pairs
    from kgrec_dpao.pipeline.train import find_graph

    ckg = find_graph(options["dataset"])
    check_has_pairs(ckg, *parts)
    return ckg


@contextmanager
def _opened(
    kind: str, ckg: "CKG", question: dict[str, Any], options: Mapping[str, Any]
) -> Iterator["Study"]:
    import torch

    from kgrec_dpao.experiments.study import open_study
    from kgrec_dpao.experiments.workers import Setup

    # Named by its question, so that the same command finds the same study again.
    key = sha256(repr([ckg.fingerprint, question]).encode()).hexdigest()[:6]
    folder = options["out"] or Path("runs", f"{Path(ckg.name or 'graph').name}-{kind}-{key}")
    threads = options["threads"] or max(torch.get_num_threads() // options["jobs"], 1)
    setup, where = Setup(ckg, threads, options["device"]), (options["jobs"], options["ray"])
    with open_study(folder, kind, question, setup, *where, options["force"]) as study:
        logger.info("Working in %s. If it is interrupted, the same command resumes it.", folder)
        yield study


def _conclude(study: "Study", results: dict[str, Any], options: Mapping[str, Any]) -> None:
    from kgrec_dpao.reports.of_studies import study_page

    results = study.conclude(results)
    page = study_page(results)
    page.write_html(study.files.claim(study.folder / "report.html"), force=True)
    for name in page.table_files():
        study.files.claim(study.folder / "tables" / name)
    page.write_tables(study.folder / "tables", force=True)
    if options["as_json"]:
        print_json({"out": str(study.folder)} | results)
        return
    print_table([page.tables[0].header, *page.tables[0].rows])
    if "windows" in results and len(page.tables) > 1:
        print_lines([""])
        print_table([page.tables[1].header, *page.tables[1].rows])
    print_lines(["", *page.verdict, "", f"The report is {study.folder / 'report.html'}"])
