"""Training ``auto``: cheap models first, and always a choice in hand that is no worse than a rule.

Each step takes a share of the time that is then left, less what refitting the parts will need.
"""

import logging
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

from kgrec_dpao.auto.blending import choose_blend
from kgrec_dpao.auto.contest import Contest
from kgrec_dpao.auto.costs import (
    affordable_width,
    epoch_seconds,
    is_affordable,
    least_graph_seconds,
    popular_items,
)
from kgrec_dpao.auto.earlier import count_earlier_dates, earlier_tasks
from kgrec_dpao.auto.logs import SECOND_STAGE, PartsLog
from kgrec_dpao.auto.parts import Fittable, Part, Tuner
from kgrec_dpao.auto.second_stage import FEWEST_USERS, Stages, fit_second_stage, ranker_seconds
from kgrec_dpao.caller import setting
from kgrec_dpao.errors import DataError, TrainingError, UsageError
from kgrec_dpao.evaluation.splits import HeldOut
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.inference.content import item_content
from kgrec_dpao.models.auto import AutoConfig
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import ClosedFormModel, TrainedModel
from kgrec_dpao.models.cf.sasrec import SASRec
from kgrec_dpao.scoring.base import HasParts, Scorer
from kgrec_dpao.scoring.blend import CLOSED_FORM, GRAPH, WALKS, Blend, FirstStage, first_stage
from kgrec_dpao.scoring.candidates import BLEND
from kgrec_dpao.scoring.embeddings import out_of_fold
from kgrec_dpao.scoring.reranking import RerankingScorer
from kgrec_dpao.training.attention_sizes import attention_pays
from kgrec_dpao.training.checkpoints import State
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.coordinate_search import Values
from kgrec_dpao.training.job import Job
from kgrec_dpao.training.timed_scores import means
from kgrec_dpao.training.trained import Fitted

logger = logging.getLogger(__name__)
_WALKS = "rp3beta"
_STRONGEST_FIRST = ["ease", "chebycf", "sparse-ease", _WALKS]
_SIGNALS = {_WALKS: WALKS}  # any other model's is its own name
_CLOSED_FORM_TRIALS, _GRAPH_TRIALS = 5, 3
_SCORE_SHARE = 0.01  # of the whole budget, for each validation score
_CHEAP_SHARE = 0.05  # for each further generator
_CLOSED_FORM_SHARE = 0.2  # for one fit, and again for all trials
# A short fit may take more, since a budget that is so tight has no room for a graph model anyway.
_SHORT_FIT_SECONDS, _SHORT_FIT_SHARE = 20, 0.4
_LAST_RESORT_SECONDS = 3  # for the walks, since ending a little late beats shipping best sellers
_POPULAR_SHARE, _POPULAR_SECONDS = 0.08, 1.5  # for EASE on the popular items, which gains less
_FIRST_TRIAL_SHARE = 0.7  # how it weighs histories gains more than any later trial
_GRAPH_SHARE, _BLEND_SHARE, _SECOND_STAGE_SHARE = 0.48, 0.1, 0.3  # the graph's refit has the rest
_ATTENTION_SHARE = 0.6  # its refit goes on from the trained weights, and needs less
_NEAR_A_RULE, _BESIDE_A_RULE_SHARE = 0.2, 0.25  # of the score; the graph model's share then
_LONGER_SHARE, _SLIGHT = 0.6, 0.03  # for the second stage, if the graph model adds less than that
_LAST_SHARE = 0.8  # for the second stage, where no graph model is to be refitted
# What the time must be worth, in epochs, to train a graph model and to start it at random.
_GRAPH_EPOCHS, _FROM_RANDOM_EPOCHS = 4, 30
_CLOSING_EPOCHS = 0.25  # what follows the refit's last step
_EARLIER_FIT_SHARE, _LONGEST_EARLIER_FIT = 0.02, 5  # of the second stage's time; in seconds
_CLOSE = 0.1  # of the score: a model that trails the best by less can stand in for it
_OF_HOPS = {"depth", "execution", "fanout", "sequential", "history_pooling"}  # settings
_LOADING_SECONDS = 1  # of LightGBM or of torch's optimisers, roughly


@dataclass(frozen=True, kw_only=True)
class FittedParts(Fitted):
    """That of the graph model, with what it takes to fit all parts again. It holds no scorer."""

    plans: dict[str, Fittable]
    frame: HasParts  # without its parts


def check(plan: Fittable) -> None:
    """Refuse parts of the wrong kind, and settings that the graph model does not have."""
    config = cast(AutoConfig, plan.config)
    for name in filter(None, [config.closed_form, *config.generators]):
        if not issubclass(plan.part(name, {}).model, ClosedFormModel):
            raise UsageError(f"{name} is trained, so give it as {setting('graph_model', name)}.")
    name = config.graph_model or "kgin"
    if not issubclass(plan.part(name, {}).model, TrainedModel):
        raise UsageError(f"{name} has no epochs, so give it as {setting('closed_form', name)}.")
    _graph_plan(plan, name)


def fit(plan: Fittable, data: TrainingGraph, valid: HeldOut, job: Job) -> tuple[Scorer, Fitted]:
    """Choose everything on validation, and leave the time for ``refit``."""
    if len(valid.users) == 0:
        raise DataError("auto chooses on validation pairs, and this data has none; name a model.")
    selection = _Selection(plan, data, valid, job)
    selection.add_rules()
    selection.add_closed_forms()
    try:
        selection.add_graph_model()
    except TrainingError as error:
        if selection.is_graph_model_asked:
            raise
        logger.warning("auto goes on without a graph model. %s", error)
    selection.add_second_stage()
    return selection.result()


def refit(
    data: TrainingGraph, chosen: Fitted, job: Job, may_continue: bool
) -> tuple[Scorer, Fitted]:
    """Fit each part again. The blend's weights and the trees stay."""
    assert isinstance(chosen, FittedParts)
    parts, fitted = {}, cast(Fitted, chosen)
    for name, own in sorted(chosen.plans.items(), key=lambda part: part[0] == GRAPH):
        if name == GRAPH:  # last, since it takes whatever time is left
            parts[name], fitted = own.refit(data, chosen, job, may_continue)
        else:
            parts[name], _ = own.refit(data, Fitted({}), job)
    scorer = chosen.frame.with_parts({name: parts[name] for name in chosen.plans}, data.histories)
    if isinstance(scorer, RerankingScorer):
        scorer = scorer.with_content(item_content(data))
    return scorer, replace(
        chosen, record=fitted.record, arrays=fitted.arrays, problem=fitted.problem
    )


def _graph_plan(plan: Fittable, name: str) -> Fittable:
    settings = {key: x for key, x in plan.asked.items() if key not in AutoConfig.model_fields}
    return plan.part(name, settings, bool(plan.dpao))


class _Selection:
    def __init__(self, plan: Fittable, data: TrainingGraph, valid: HeldOut, job: Job) -> None:
        self._plan, self._config = plan, cast(AutoConfig, plan.config)
        self._data, self._valid, self._job = data, valid, job
        usual = "kgin" if len(data.triples) else "lightgcn"
        self._graph = _graph_plan(plan, self._config.graph_model or usual)
        self._graph.check_suits(data)
        self.is_graph_model_asked = bool(self._config.graph_model or self._graph.dpao)
        self._contest = Contest(valid, self._graph.settings()["monitor"])
        self._tuner = Tuner(data, self._contest, _SCORE_SHARE * job.deadline.remaining)
        self._parts: dict[str, Part] = {}  # by signal
        self._leads: dict[str, str] = {}  # each choice's signal
        self._blend, self._log = Blend(), PartsLog()
        self._trees: str | None = None

    def add_rules(self) -> None:
        """Fully tuned whatever the time, since they are the floor, and all on the same users."""
        data = self._data
        for name in ["pop", *["trending"] * data.histories.is_dated, *["buy-again"] * data.repeats]:
            like = self._contest.scores.get("pop")
            own = replace(self._job.part(name), deadline=Deadline.after(None))
            part = self._tuner.fit(self._plan.part(name, {}), own, like)
            self._add(part)
            self._contest.rules.append(name)
            self._log.setdefault("rule_settings", {})[name] = part.fitted.record["chosen_settings"]
        self._offer()

    def add_closed_forms(self) -> None:
        """Random walks if they are cheap, then the strongest model that is affordable, tuned."""
        left = self._job.deadline.remaining
        walks = self._affordable("walks", [_WALKS], _CHEAP_SHARE * left)
        name, settings = self._strongest_closed_form(left)
        for other in dict.fromkeys(filter(None, [walks, *self._config.generators])):
            if other != name and other not in self._leads:
                own = self._job.part(_signal(other), _CHEAP_SHARE)
                self._add(self._tuner.fit(self._plan.part(other, {}), own))
                self._offer()
        if name:
            plan, until = (
                self._plan.part(name, settings),
                self._job.deadline.share(_CLOSED_FORM_SHARE),
            )
            own = self._job.share(_FIRST_TRIAL_SHARE)
            part = self._tuner.tune(plan, plan.space(), _CLOSED_FORM_TRIALS, own, until)
            self._add(part, CLOSED_FORM, errors=1)  # in a tie, it is the likelier to be better
            self._offer()

    def add_graph_model(self) -> None:
        """It is a choice only within its blend, whose weights can leave out either model."""
        plan = self._affordable_graph_model()
        if plan is None:
            logger.info("There is too little time for a graph model.")
            return
        own = self._job.share(self._graph_share(plan))
        is_fixed = "temperature" in self._graph.asked or plan.settings().get("loss") == "bpr"
        is_fixed |= _attends(plan)  # which gains little from another temperature
        space = self._graph.space()  # without what the user has set
        part = self._tuner.tune(plan, space, 1 if is_fixed else _GRAPH_TRIALS, own, own.deadline)
        # The blend and the trees are fitted to the same pairs as DPAO's heads.
        self._add(part._replace(scorer=out_of_fold(part.scorer)), GRAPH, may_win=False)

        contest, deadline = self._contest, self._job.deadline.share(_BLEND_SHARE)
        self._blend, cross_fitted = choose_blend(self._first_stage(BLEND), contest, deadline)
        self._leads[BLEND] = BLEND
        # Weights from half of the users understate the blend, and only a blend ranks new items.
        contest.enter(BLEND, self._tuner.measure(cross_fitted), errors=2)
        names = {CLOSED_FORM: self._parts[CLOSED_FORM].plan.backbone, GRAPH: plan.backbone}
        self._log["blend"] = {
            "metric": contest.metric,
            "weights": self._blend._asdict(),
            "valid": {key: contest.mean(name) for key, name in (names | {"chosen": BLEND}).items()},
            "trials": self._tuner.log,
        }
        self._offer()

    def add_second_stage(self) -> None:
        if not self._config.second_stage:
            return
        deadline, stage = self._job.deadline.share(self._second_stage_share()), None
        if len(self._valid.users) >= FEWEST_USERS and deadline.remaining > _LOADING_SECONDS:
            stages = self._stages()
            earlier = self._at_earlier_dates(stages, _EARLIER_FIT_SHARE * deadline.remaining)
            is_rushed = earlier is not None and deadline.remaining < self._ranker_seconds
            stage = fit_second_stage(stages, self._contest, deadline, earlier, is_rushed)
        if stage is None:
            logger.info("There is too little validation data or time for a second stage.")
            return
        self._leads[SECOND_STAGE] = self._leads[self._contest.best]
        self._contest.enter(SECOND_STAGE, stage.scores, may_win=stage.log["kept"])
        self._trees = stage.trees if self._contest.best == SECOND_STAGE else None
        self._log["second_stage"] = {**stage.log, "kept": self._trees is not None}
        self._offer()

    def result(self) -> tuple[Scorer, Fitted]:
        contest, graph = self._contest, self._parts.get(GRAPH)
        scorer: HasParts = self._stages() if self._trees else self._first_stage(self._lead)
        plans = {name: _with_its_choices(self._parts[name]) for name in scorer.parts}
        own = graph.fitted if graph else Fitted({"epochs": 0, "seconds_per_epoch": 0.0})
        names = {"closed_form": CLOSED_FORM, "graph_model": GRAPH}
        settings = self._config.model_dump() | (graph.plan.settings() if graph else {})
        settings |= {key: plans[name].backbone for key, name in names.items() if name in plans}
        record: Any = own.record | self._log | {"selection": contest.log(), "settings": settings}
        record["parts"] = {name: plan.spec() for name, plan in plans.items()}
        scores = contest.scores[contest.best]
        by_user = zip(contest.users.tolist(), scores[contest.metric].tolist(), strict=False)
        return scorer, FittedParts(
            record,
            own.arrays,
            valid_metrics=means(self._valid, scores),
            valid_scores=dict(by_user),
            plans=plans,
            frame=scorer.with_parts({}),
        )

    def _add(
        self, part: Part, signal: str | None = None, may_win: bool = True, errors: float = 0
    ) -> None:
        name = part.plan.backbone
        signal = self._leads[name] = signal or _signal(name)
        self._parts[signal] = part
        self._contest.enter(name, part.scores, may_win, errors)
        self._reserve(part.fitted.solving_seconds)

    def _graph_share(self, plan: Fittable) -> float:
        if _attends(plan):
            return _ATTENTION_SHARE
        return _BESIDE_A_RULE_SHARE if self._favours_the_ranker() else _GRAPH_SHARE

    def _favours_the_ranker(self) -> bool:
        """Where counting is nearly as good as a model, past dates gain more than a graph does."""
        if self.is_graph_model_asked or not self._ranker_seconds:
            return False
        contest = self._contest
        lead = min(contest.gaps(contest.best, rule).mean() for rule in contest.rules)
        return lead < _NEAR_A_RULE * contest.mean(contest.best)

    @cached_property
    def _ranker_seconds(self) -> float:
        """What a ranker with earlier dates needs, or 0 where there will be none."""
        has_ranker = self._config.second_stage and len(self._valid.users) >= FEWEST_USERS
        dates = count_earlier_dates(self._data, self._valid) if has_ranker else 0
        return ranker_seconds(dates, self._valid) if dates else 0

    def _second_stage_share(self) -> float:
        """The graph model's refit has the rest, so that depends on what it adds to the blend."""
        if GRAPH not in self._parts:
            return _LAST_SHARE
        gain = self._contest.gaps(BLEND, self._parts[CLOSED_FORM].plan.backbone).mean()
        is_slight = gain < _SLIGHT * self._contest.mean(BLEND)
        return _LONGER_SHARE if is_slight or self._lead != BLEND else _SECOND_STAGE_SHARE

    def _at_earlier_dates(self, stages: RerankingScorer, seconds: float) -> Iterator[Stages] | None:
        """With the parts that take at most ``seconds`` to fit again, if they are about as good."""
        contest, seconds = self._contest, min(seconds, _LONGEST_EARLIER_FIT)
        cheap = {
            name: part
            for name, part in self._parts.items()
            if name in stages.parts and name != GRAPH and part.fitted.solving_seconds <= seconds
        }
        gaps = {n: contest.gaps(contest.best, p.plan.backbone).mean() for n, p in cheap.items()}
        lead = min(gaps, key=gaps.__getitem__, default=None)
        if not (self._valid.later and lead) or gaps[lead] > _CLOSE * contest.mean(contest.best):
            return None
        plans, job = (
            {n: _with_its_choices(part) for n, part in cheap.items()},
            Job(self._job.device),
        )

        def as_of(past: TrainingGraph) -> RerankingScorer:
            parts = {name: plan.refit(past, Fitted({}), job)[0] for name, plan in plans.items()}
            first = first_stage(parts, past.histories, lead)
            return RerankingScorer(first, stages.content, past.repeats)

        return ((as_of(past), task) for past, task in earlier_tasks(self._data, self._valid))

    def _offer(self) -> None:
        self._job.offer(*self.result())

    def _reserve(self, seconds: float) -> None:
        self._job = replace(self._job, deadline=self._job.deadline.leaving(seconds))

    def _strongest_closed_form(self, left: float) -> tuple[str | None, Values]:
        if self._config.closed_form:
            return self._config.closed_form, {}
        limit = max(_CLOSED_FORM_SHARE * left, min(_SHORT_FIT_SHARE * left, _SHORT_FIT_SECONDS))
        seconds = min(limit, max(_POPULAR_SHARE * left, _POPULAR_SECONDS))
        problem = self._data, seconds, self._job.device
        if items := self._job.once("popular", lambda: {"items": popular_items(*problem)})["items"]:
            return "ease", {"max_items": items}
        name = self._affordable("closed-form", _STRONGEST_FIRST, limit)
        if name is None and (more := min(left, _LAST_RESORT_SECONDS)) > limit:
            name = self._affordable("last-resort", [_WALKS], more)
        return name, {}

    def _affordable(self, step: str, names: list[str], seconds: float) -> str | None:
        watch = Deadline.after(seconds / 3 if seconds < _SHORT_FIT_SECONDS else None)

        def fits(name: str) -> bool:
            if name != names[-1] and watch.remaining <= 0:  # timing them all would use up the time
                return False
            return is_affordable(self._plan.part(name, {}), self._data, seconds, self._job.device)

        return self._job.once(step, lambda: {"name": next(filter(fits, names), None)})["name"]

    def _affordable_graph_model(self) -> Fittable | None:
        """Sized for the data. One that is named, or that DPAO needs, is trained at any budget."""
        job, is_asked = self._job, self.is_graph_model_asked

        def has_time() -> State:
            least = 2 * _LOADING_SECONDS + least_graph_seconds(self._data)
            least += self._ranker_seconds * self._favours_the_ranker()
            return {"may": CLOSED_FORM in self._parts and job.deadline.remaining > least}

        if not (is_asked or job.once("graph", has_time)["may"]):
            return None
        plan, epochs = self._graph.sized_once(self._data, self._valid, job), math.inf
        if self._prefers_sasrec(plan):
            self._graph = _graph_plan(self._plan, "sasrec")
            plan = self._graph.sized_once(self._data, self._valid, job.part("sasrec"))
        if math.isfinite(job.deadline.end):
            epoch = job.once("epoch", lambda: {"takes": epoch_seconds(plan, self._data, job)})
            epochs = (job.deadline.end - job.deadline.start - epoch["seconds"]) / epoch["takes"]
            if epochs < _GRAPH_EPOCHS and not is_asked:
                return None
            self._reserve(_CLOSING_EPOCHS * epoch["takes"])
            if not (is_asked or "dim" in self._graph.asked):
                problem = plan, self._data, self._graph_share(plan) * epochs
                dim = job.once("width", lambda: {"dim": affordable_width(*problem)})["dim"]
                logger.debug("There is time for %.0f epochs, and dim is %d.", epochs, dim)
                plan = plan.given({"dim": dim})
        self._parts.setdefault(CLOSED_FORM, self._parts[self._lead])  # a rule, for want of time
        is_open = issubclass(plan.model, LayeredBackbone) and "pretrain" not in self._graph.asked
        is_open &= not _attends(plan)  # which takes many steps in an epoch
        is_short = min(epochs, plan.settings()["epochs"]) < _FROM_RANDOM_EPOCHS
        return plan.given({"pretrain": "als"}) if is_open and is_short and not plan.dpao else plan

    def _prefers_sasrec(self, sized: Fittable) -> bool:
        """On long histories, to LightGCN, which is too slow to attend."""
        if self.is_graph_model_asked or self._graph.asked.keys() & _OF_HOPS:
            return False
        is_open = sized.backbone == "lightgcn" and sized.settings()["sequential"] is True
        return is_open and attention_pays(SASRec, self._data, self._valid)

    @property
    def _lead(self) -> str:
        return self._leads[self._contest.best]

    def _first_stage(self, lead: str, *others: str) -> FirstStage:
        """The two models stay, even behind a rule, for similar items and for new ones."""
        wanted = {CLOSED_FORM, GRAPH, lead, *others}
        parts = {name: part.scorer for name, part in self._parts.items() if name in wanted}
        return first_stage(parts, self._data.histories, lead, self._blend)

    def _stages(self) -> RerankingScorer:
        """Popularity is among the ranker's signals already, and nominates only where it leads."""
        first = self._first_stage(self._lead, *self._parts.keys() - {"pop"})
        content, repeats = item_content(self._data), self._data.repeats
        return RerankingScorer(first, content, repeats, self._trees or "").with_parts(first.parts)


def _attends(plan: Fittable) -> bool:
    return plan.settings().get("history_pooling") == "attention"


def _signal(name: str) -> str:
    return _SIGNALS.get(name) or re.sub(r"\W", "_", name.lower())


def _with_its_choices(part: Part) -> Fittable:
    """A closed-form model's plan, with what validation chose among its settings."""
    is_solved = issubclass(part.plan.model, ClosedFormModel)
    return part.plan.given(part.fitted.record["chosen_settings"]) if is_solved else part.plan
