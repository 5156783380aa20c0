"""``kg-test``: one model on the real graph, on none, and on a shuffle of it."""

from dataclasses import replace
from functools import partial

import numpy as np

from kgrec_dpao.evaluation.breakdown import equal_shares
from kgrec_dpao.evaluation.significance import LEVEL, estimate, holm
from kgrec_dpao.evaluation.splits import HeldOut, held_out_part
from kgrec_dpao.experiments.jobs import Entry, working
from kgrec_dpao.experiments.study import Results, Study, map_in_threads
from kgrec_dpao.experiments.summaries import Row, differences, in_words, score_table
from kgrec_dpao.experiments.workers import JobResult, Setup
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.pipeline.phases import fit_model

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


def _run(
    entry: Entry, graph: str | int, seed: int, seconds: float | None, setup: Setup
) -> JobResult:
    """``graph`` is a control's name, or the relation to leave out."""
    data, valid = setup.ckg.training_graph(), held_out_part(setup.ckg, "valid")
    plan, metric = entry.plan().sized_for(data, valid), entry.settings["monitor"]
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
        scorer, _ = fit_model(plan, data, valid, job)
        record, slices = {"seconds": job.deadline.elapsed}, item_slices(setup.ckg)
        return JobResult(
            record, {name: part.scores(scorer, metric) for name, part in slices.items()}
        )


def graph_study(
    study: Study, entry: Entry, seeds: range, seconds: float | None, by_relation: bool
) -> Results:
    counts = np.bincount(study.ckg.triples[:, 1])
    largest = np.argsort(-counts, kind="stable")[: _MOST_RELATIONS * by_relation].tolist()

    def of_graph(graph: str | int) -> list[JobResult]:
        name = graph if isinstance(graph, str) else f"without-{graph}"
        return map_in_threads(
            lambda s: study.run_once(f"{name}/seed-{s}", partial(_run, entry, graph, s, seconds)),
            seeds,
        )

    graphs = [_REAL, _NONE, _SHUFFLED, *largest]
    found = dict(zip(graphs, map_in_threads(of_graph, graphs), strict=True))
    slices = _with_answers(
        {
            name: {graph: score_table(found[graph], name) for graph in graphs[:3]}
            for name in found[_REAL][0].arrays
        }
    )
    real, names = score_table(found[_REAL], "all"), study.ckg.relations
    gaps = differences({names[r]: (real, score_table(found[r], "all")) for r in largest})
    return {
        "backbone": entry.name,
        "metric": entry.settings["monitor"],
        "seeds": len(seeds),
        "answer": slices[0]["answer"],
        "verdict": [_in_a_sentence(row, entry.name) for row in slices],
        "slices": slices,
        "relations": [
            {"name": name, "triples": int(counts[relation]), "gain": gap}
            for relation, (name, gap) in zip(largest, gaps.items(), strict=True)
        ],
    }


def _with_answers(tables: dict[str, dict[str, np.ndarray]]) -> list[Row]:
    """The graph helps only if it beats both controls: more nodes alone can change a model."""
    rows, weakest = [], []
    for name, table in tables.items():
        gaps = {
            graph: differences({graph: (table[_REAL], table[graph])})[graph]
            for graph in (_NONE, _SHUFFLED)
        }
        scores = {graph: estimate(values).mean for graph, values in table.items()}
        rows.append({"items": name, "users": table[_REAL].shape[1], **scores, "gain_over": gaps})
        weakest.append(max(gap["p"] if gap["mean"] > 0 else 1 for gap in gaps.values()))
    harms = [row["gain_over"][_NONE] for row in rows]
    harmful = holm([gap["p"] if gap["mean"] < 0 else 1 for gap in harms])
    for row, helps, hurts in zip(rows, holm(weakest), harmful, strict=True):
        is_informed = row["gain_over"][_SHUFFLED]["sign"] != 0
        hurt = HURTS if hurts < LEVEL and is_informed else NO_EVIDENCE
        row["answer"], row["is_behind_none"] = HELPS if helps < LEVEL else hurt, hurts < LEVEL
    return rows


def _in_a_sentence(row: Row, model: str) -> str:
    scope = "overall" if row["items"] == "all" else f"among {row['items']} items"
    claim = {
        HELPS: f"The graph helps {model} {scope}",
        HURTS: f"The graph hurts {model} {scope}",
        NO_EVIDENCE: f"No evidence that the graph helps {model} {scope}",
    }[row["answer"]]
    if row["answer"] == NO_EVIDENCE and row["is_behind_none"]:
        claim += ", and it does better without one"
    none, shuffled = (in_words(row["gain_over"][graph]) for graph in (_NONE, _SHUFFLED))
    return f"{claim} (over no graph: {none}; over a shuffled one: {shuffled})."
