"""``kg.tune``, ``kg.compare``, ``kg.kg_test`` and ``kg.depth_study``."""

from collections.abc import Iterable, Mapping
from typing import Any

from kgrec_dpao.callbacks.base import Callbacks
from kgrec_dpao.errors import UsageError
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.models.base import Model
from kgrec_dpao.storage import PathLike
from kgrec_dpao.studies import kinds
from kgrec_dpao.studies.options import StudyOptions
from kgrec_dpao.studies.result import StudyResult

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
    return kinds.tune(ckg, kinds.plan_for(backbone, dpao, settings, options), options, callbacks)


def compare(
    ckg: CKG | PathLike | None = None,
    models: str | Iterable[str | type[Model] | Mapping[str, Any]] | None = None,
    *,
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
            the baselines and graph models that suit the data.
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
    return kinds.compare(ckg, None if models is None else _listed(models), preset, chosen)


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
    plan = kinds.plan_for(backbone, dpao, settings, options)
    return kinds.kg_test(ckg, plan, by_relation, options)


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
    plan = kinds.plan_for(backbone, True, settings, options)
    return kinds.depth_study(ckg, plan, _listed(arms), options)


def _options(keywords: dict[str, Any], **named: Any) -> StudyOptions:
    """Take the options that every study has out of ``keywords``."""
    common = {name: keywords.pop(name) for name in _COMMON_OPTIONS if name in keywords}
    return StudyOptions.pick(common | named)


def _listed(values: Any) -> list[Any]:
    """From a list, one value, or names as a command line separates them."""
    if isinstance(values, str):
        return values.replace(",", " ").split()
    return [values] if isinstance(values, type | Mapping) else list(values)
