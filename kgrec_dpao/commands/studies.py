"""The commands that run many trainings: ``tune``, ``compare``, ``kg-test`` and ``depth-study``."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import kgrec_dpao as kg
from kgrec_dpao.commands.help import command, heading, stacked
from kgrec_dpao.commands.options import (
    budget_option,
    compute_options,
    dataset_option,
    force_option,
    json_option,
    print_json,
    set_option,
)
from kgrec_dpao.commands.printing import print_lines, print_table
from kgrec_dpao.commands.trackers import tracker_options, trackers

if TYPE_CHECKING:
    from kgrec_dpao.studies.result import StudyResult

_METRIC = "ndcg@20"
_ALSO_PRINTED = ("Repeats and new items", "Rolling windows", "Models that failed")


def _metric(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    from kgrec_dpao.evaluation.metrics import metric_name

    try:
        return text and metric_name(text)
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from error


def _study_options(budget_help: str) -> Any:
    return stacked(
        heading("The study"),
        dataset_option,
        click.option(
            "--out",
            type=click.Path(path_type=Path),
            metavar="DIR",
            help="The study's folder; a study there is resumed.  [default: one under ./runs]",
        ),
        budget_option(budget_help),
        click.option(
            "--metric",
            metavar="NAME@K",
            callback=_metric,
            help=f"The metric to compare by.  [default: {_METRIC}]",
        ),
        heading("General"),
        click.option(
            "--jobs", type=click.IntRange(1, 64), default=1, help="Trainings to run in parallel."
        ),
        click.option("--ray", metavar="ADDRESS", help="Train on a Ray cluster; local starts one."),
        compute_options,
        force_option,
        json_option,
    )


def _seeds_option(default: int) -> Any:
    return click.option(
        "--seeds",
        type=click.IntRange(1, 100),
        default=default,
        show_default=True,
        help="The number of seeds, counting up from --seed.",
    )


_backbone_option = click.option(
    "--backbone",
    "--model",
    default="kgin",
    show_default=True,
    metavar="NAME",
    help="A model that 'kgrec models' lists, or your own as MODULE:CLASS.",
)
_dpao_option = click.option("--dpao", is_flag=True, help="Train it with DPAO.")
_trials_option = click.option(
    "--trials", type=click.IntRange(1, 10_000), help="The most trials for a model.  [default: 40]"
)
_SIZED = "[default: a second per 1,000 training pairs, unless --trials is given]"
_EACH_RUN = "For each training.  [default: until it stops early]"


@command("kgrec tune --dataset shop --backbone kgin --time-budget 600")
@_backbone_option
@_dpao_option
@set_option
@_trials_option
@tracker_options
@_study_options(f"For all trials together.  {_SIZED}")
def tune(tensorboard: Path | None, mlflow: str | None, **flags: Any) -> None:
    """Tune a model's hyperparameters on validation.

    Settings given with --set stay fixed.
    """
    _run(kg.tune, callbacks=trackers(tensorboard, mlflow), **flags)


@command(
    "kgrec compare --dataset shop",
    "kgrec compare --dataset shop --models ease,kgin,kgin+dpao --seeds 5",
)
@click.option(
    "--models",
    metavar="A,B,C",
    help="Names, such as ease,kgin,kgin+dpao,auto.  [default: pop,itemknn,ease,als,lightgcn,auto "
    "and, where they apply, kgin,trending,buy-again]",
)
@click.option(
    "--backbone",
    "besides",
    multiple=True,
    metavar="NAME",
    help="A model to add to those, such as your own MODULE:CLASS. May be repeated.",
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
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 0.5, min_open=True),
    default=0.02,
    show_default=True,
    metavar="SHARE",
    help="The share of the score that is too small to matter, and may be given up for speed.",
)
@_seeds_option(3)
@_trials_option
@_study_options(f"For each model's tuning, and for each of its final runs.  {_SIZED}")
def compare(**flags: Any) -> None:
    """Tune models with equal budgets, and say which to deploy."""
    _run(kg.compare, overrides={}, **flags)


@command("kgrec kg-test --dataset shop --backbone kgin", name="kg-test")
@_backbone_option
@_dpao_option
@set_option
@click.option("--by-relation", is_flag=True, help="Also drop each of the 12 largest relations.")
@_seeds_option(3)
@_study_options(_EACH_RUN)
def kg_test(**flags: Any) -> None:
    """Say whether the knowledge graph helps.

    It trains the model with the graph, without it, and with a shuffled one.
    """
    _run(kg.kg_test, **flags)


@command("kgrec depth-study --dataset shop --backbone kgin", name="depth-study")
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
def depth_study(**flags: Any) -> None:
    """Say whether DPAO beats fixed, random and shuffled depths."""
    _run(kg.depth_study, **flags)


def _run(
    study: Callable[..., "StudyResult"],
    dataset: str | None,
    overrides: Mapping[str, str],
    as_json: bool,
    **flags: Any,
) -> None:
    """Print the main tables, and then the verdict, so that it stays in sight."""
    from kgrec_dpao.studies.options import USUAL_FOLDER

    for name in overrides.keys() & {*flags, "ckg"}:
        raise click.UsageError(f"{name} is no setting of a model, so --set does not take it.")
    result = study(dataset, **flags | {"out": flags["out"] or USUAL_FOLDER}, **overrides)
    if as_json:
        print_json({"out": str(result.folder)} | result.results)
        return
    page = result.report()
    first, *others = page.tables
    for table in (first, *(table for table in others if table.title in _ALSO_PRINTED)):
        print_table([table.filled.header, *table.filled.rows])
        print_lines([""])
    print_lines(f"{term}: {meaning}" for term, meaning in page.key_terms)
    print_lines(["", *page.verdict, "", f"The report is {result.folder}/report.html"])
