"""``kg-test``: one model on the real graph, on none, and on a shuffle of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kgrec_dpao.evaluation.breakdown import equal_shares
from kgrec_dpao.evaluation.significance import Difference, Outcome, paired_test
from kgrec_dpao.evaluation.splits import HeldOut, held_out_part
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.pipeline.plan import Plan
from kgrec_dpao.reports.summaries import JobResult, Row, score_table
from kgrec_dpao.reports.verdicts import Verdict, interval, remedy, sample_size
from kgrec_dpao.studies.jobs import working
from kgrec_dpao.studies.study import Results, Study, map_in_threads
from kgrec_dpao.studies.workers import Setup

HELPS, HURTS, NO_EVIDENCE = "helps", "hurts", "no evidence"
_REAL, _NONE, _SHUFFLED = "real", "none", "shuffled"
_MOST_RELATIONS = 12


def shuffled_triples(data: TrainingGraph, rng: np.random.Generator) -> np.ndarray:
    """The triples with their heads permuted within each node type. Every node keeps its degree."""
    triples = data.triples.copy()
    types = np.digitize(triples[:, 0], [data.n_users, data.item_nodes.stop])
    for rows in (np.flatnonzero(types == kind) for kind in range(3)):
        triples[rows, 0] = rng.permutation(triples[rows, 0])
    return triples


def item_slices(ckg: CKG) -> dict[str, HeldOut]:
    """The test on all items, on the rarest that make a quarter of the pairs, and on cold ones."""
    test, known = held_out_part(ckg, "test"), len(ckg.items) - ckg.test_only_items
    degrees = np.bincount(ckg.train[:, 1], minlength=len(ckg.items))
    rare = (degrees > 0) & (equal_shares(degrees) == 0)
    cold = (degrees == 0) & (np.arange(len(degrees)) < known)
    slices = {"all": test, "rare": test.among(rare), "cold": test.among(cold)}
    return {name: part for name, part in slices.items() if len(part.users) > 1}


def _run(plan: Plan, graph: str | int, seed: int, seconds: float | None, setup: Setup) -> JobResult:
    """``graph`` is a control's name, or the relation to leave out."""
    data, valid = setup.ckg.training_graph(), held_out_part(setup.ckg, "valid")
    plan, metric = plan.sized_for(data, valid), plan.asked["monitor"]
    if graph == _SHUFFLED:
        rng = np.random.default_rng(seed)
        data = replace(data, triples=shuffled_triples(data, rng))
        if data.item_features is not None:
            data = replace(data, item_features=rng.permutation(data.item_features))
    elif graph == _NONE:
        data = replace(data, triples=data.triples[:0], item_features=None)
    elif graph != _REAL:
        data = replace(data, triples=data.triples[data.triples[:, 1] != graph])
    with working(setup, seed, seconds) as job:
        scorer, _ = plan.fit_on(data, valid, job)
        record, slices = {"seconds": job.deadline.elapsed}, item_slices(setup.ckg)
        return JobResult(
            record, {name: part.scores(scorer, metric) for name, part in slices.items()}
        )


def graph_study(
    study: Study, plan: Plan, seeds: range, seconds: float | None, by_relation: bool
) -> Results:
    counts = np.bincount(study.ckg.triples[:, 1])
    largest = np.argsort(-counts, kind="stable")[: _MOST_RELATIONS * by_relation].tolist()

    def of_graph(graph: str | int) -> list[JobResult]:
        name = graph if isinstance(graph, str) else f"without-{graph}"
        return map_in_threads(
            lambda s: study.run_once(f"{name}/seed-{s}", partial(_run, plan, graph, s, seconds)),
            seeds,
        )

    graphs = [_REAL, _NONE, _SHUFFLED, *largest]
    found = dict(zip(graphs, map_in_threads(of_graph, graphs), strict=True))
    slices = judged_slices(
        {
            name: {graph: score_table(found[graph], name) for graph in graphs[:3]}
            for name in found[_REAL][0].arrays
        }
    )
    real, names = score_table(found[_REAL], "all"), study.ckg.relations
    gaps = [
        paired_test(real, score_table(found[r], "all"), len(largest), draws=True) for r in largest
    ]
    return {
        "backbone": plan.name,
        "metric": plan.asked["monitor"],
        "seeds": len(seeds),
        **_verdict(slices, plan.name).record(),
        "slices": [one.record() for one in slices],
        "relations": [
            {"name": names[relation], "triples": int(counts[relation]), "gain": gap.record()}
            for relation, gap in zip(largest, gaps, strict=True)
        ],
    }


@dataclass(frozen=True)
class Slice:
    """The real graph against both controls, on one kind of items."""

    items: str
    scores: dict[str, float]
    over_none: Difference
    over_shuffled: Difference

    @property
    def outcome(self) -> Outcome:
        """The graph helps only if it beats both controls: more nodes alone can change a model."""
        gaps = self.over_none, self.over_shuffled
        if self.over_none.sign < 0:
            return Outcome.WORSE
        if all(gap.sign > 0 for gap in gaps):
            return Outcome.BETTER
        if any(gap.sign <= 0 and not gap.is_open for gap in gaps):
            return Outcome.NO_DIFFERENCE
        return next(gap.outcome for gap in gaps if gap.is_open)

    @property
    def answer(self) -> str:
        if self.outcome == Outcome.WORSE and self.over_shuffled.sign:
            return HURTS
        return HELPS if self.outcome == Outcome.BETTER else NO_EVIDENCE

    def record(self) -> Row:
        gains = {_NONE: self.over_none.record(), _SHUFFLED: self.over_shuffled.record()}
        return {
            "items": self.items,
            "users": self.over_none.users,
            **self.scores,
            "gain_over": gains,
            "outcome": self.outcome.value,
            "answer": self.answer,
        }

    def claim(self, model: str) -> str:
        scope = "overall" if self.items == "all" else f"among {self.items} items"
        match self.outcome:
            case Outcome.BETTER:
                return f"The graph helps {model} {scope}."
            case Outcome.WORSE if self.answer == HURTS:
                return f"The graph hurts {model} {scope}."
            case Outcome.WORSE:
                return f"{model} {scope} does better without the graph."
            case Outcome.NO_DIFFERENCE if self.over_shuffled.sign < 0:
                return f"The graph does not help {model} {scope}: a shuffled one does better."
            case Outcome.NO_DIFFERENCE if self.over_none.outcome != Outcome.NO_DIFFERENCE:
                return f"To {model} {scope}, it makes no difference if the graph is shuffled."
            case Outcome.NO_DIFFERENCE:
                return f"The graph makes no difference to {model} {scope}."
        return f"There are {self.outcome} whether the graph helps {model} {scope}."

    def evidence(self) -> str:
        none, shuffled = self.over_none, self.over_shuffled
        if none.margin is None:
            return (
                f"With only {sample_size(none)}, its gaps to no graph ({interval(none)}) and to a "
                f"shuffled one ({interval(shuffled)}) cannot be tested."
            )
        return (
            f"With {sample_size(none)}, against no graph: {none.outcome} ({interval(none)}); "
            f"against a shuffled one: {shuffled.outcome} ({interval(shuffled)})."
        )


def judged_slices(tables: Mapping[str, Mapping[str, np.ndarray]]) -> list[Slice]:
    """From the score tables by kind of items and then by graph.

    A claim of help needs both of its tests, so only the number of slices is corrected for.
    """
    return [
        Slice(
            items,
            {graph: float(scores.mean(dtype=float)) for graph, scores in table.items()},
            *(
                paired_test(table[_REAL], table[graph], len(tables), draws=True)
                for graph in (_NONE, _SHUFFLED)
            ),
        )
        for items, table in tables.items()
    ]


def _verdict(slices: Sequence[Slice], model: str) -> Verdict:
    overall, *others = slices
    details = [f"{other.claim(model)} {other.evidence()}" for other in others]
    details.append(remedy([overall.over_none, overall.over_shuffled]))
    return Verdict(overall.claim(model), overall.evidence(), tuple(details), overall.answer)
