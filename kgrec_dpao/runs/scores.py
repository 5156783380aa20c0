"""A run's scores on its held-out parts.

A run that has taken in its held-out events cannot be tested on them. What was measured before stays
in its record, as an estimate of how good it is.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

from kgrec_dpao.caller import spelled
from kgrec_dpao.errors import UsageError
from kgrec_dpao.evaluation.groups import new_users, repeats_and_new_items
from kgrec_dpao.evaluation.metrics import cutoff_of
from kgrec_dpao.evaluation.significance import estimate
from kgrec_dpao.evaluation.splits import HeldOut, held_out_part
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.inference.lists import Columns
from kgrec_dpao.runs.record import RunRecord, with_metrics
from kgrec_dpao.runs.state import RunState
from kgrec_dpao.scoring.ranking import Lists
from kgrec_dpao.training.clock import Deadline
from kgrec_dpao.training.timed_scores import means, scores_in_time

logger = logging.getLogger(__name__)
ESTIMATED_CUTOFFS = (5, 10, 20, 50)


def evaluated(
    state: RunState,
    k: int | Sequence[int],
    max_users: int | None = None,
    deadline: Deadline | None = None,
) -> dict[str, Any]:
    """See ``Run.evaluate``. No more users are scored than there is time for."""
    ks = cutoffs(k)
    if "estimates" in state.record:
        return estimates_at(state.record["estimates"], ks)
    valid, test, record = held_out_part(state.ckg, "valid"), state.test, state.record
    # Such a model has been fitted to the validation pairs, so its earlier scores stand.
    has_seen_valid = record["refit"] or "selection" in record or "fitted_to_valid" in record
    if "fitted_to_valid" in record:
        logger.info(
            "This run's layer weights were fitted to its validation pairs, so its only validation "
            "score is the one that its training cross-validated."
        )
    passes = 1 + (not has_seen_valid) + 2 * test.repeats
    most = len(state.ckg.users) if max_users is None else cutoff(max_users, "max_users")
    until = (deadline or Deadline.after(None)).share(1 / passes)
    scores = scores_in_time(test, state.scorer, ks, most, until)
    counts = {"valid": valid.counts(), "test": test.counts()}
    results: dict[str, Any] = {"valid": {}, "test": means(test, scores), "counts": counts}
    if (size := len(scores[f"ndcg@{ks[0]}"])) < len(test.users):
        margins = {name: estimate(row).margin for name, row in scores.items()}
        results["sample"], most = {"users": size, "of": len(test.users), "margins": margins}, size
        for tally in counts.values():
            tally["evaluated_users"] = min(tally["evaluated_users"], size)
    if has_seen_valid:
        results["valid"] = {
            m: x for m, x in record["metrics"]["valid"].items() if cutoff_of(m) in ks
        }
    else:
        results["valid"] = valid.sample(most).evaluate(state.scorer, ks)
    groups = _groups(state, test.sample(most), ks, most)
    return results | ({"groups": groups} if groups else {})


def scored_lists(state: RunState, k: int, max_users: int | None = None) -> Iterator[Columns]:
    """See ``Run.scored_lists``."""
    test = state.test if max_users is None else state.test.sample(cutoff(max_users, "max_users"))
    if len(test.users) == 0:
        raise UsageError(
            "This run holds no test part out, so no list was scored on one; score it on later "
            f"events with {spelled(python='kg.evaluate', shell='--interactions')}."
        )

    def table(lists: Lists) -> Columns:
        owners, columns = state.recommender.lists.named(lists.items, lists.scores)
        columns.pop("label", None)
        return {"user": state.ckg.users.ids(lists.users[owners])} | columns

    return map(table, test.ranked(state.scorer, cutoff(k)))


def _groups(state: RunState, test: HeldOut, ks: Sequence[int], most: int) -> dict[str, Any]:
    tasks = {name: (part, state.scorer) for name, part in repeats_and_new_items(test).items()}
    if (part := new_users(state.ckg)) and state.recommender.takes("users"):
        tasks["new_users"] = part.sample(most), state.recommender.inductive_scorer
    return {
        name: {"users": len(part.users)} | part.evaluate(scorer, ks)
        for name, (part, scorer) in tasks.items()
    }


def holds_out(ckg: CKG) -> bool:
    """Whether the graph has any event in its validation or its test part."""
    _, valid, test = ckg.events or (ckg.train, ckg.valid, ckg.test)
    return len(valid) + len(test) > 0


def built_fingerprint(record: RunRecord, ckg: CKG) -> str:
    """That of the run's graph ``ckg`` before it took in or lost any event."""
    return record.get("built_fingerprint") or ckg.fingerprint


def with_estimates(record: RunRecord, ckg: CKG, results: Mapping[str, Any]) -> RunRecord:
    """A copy of ``record`` that keeps ``Run.evaluate``'s results on the split graph ``ckg``."""
    kept = with_metrics(record, results)
    return {**kept, "estimates": dict(results), "built_fingerprint": built_fingerprint(record, ckg)}


def estimates_at(estimates: Mapping[str, Any], ks: Sequence[int]) -> dict[str, Any]:
    """The kept results at the cutoffs ``ks``, marked as ``estimated``."""
    measured = sorted({cutoff_of(name) for part in ("valid", "test") for name in estimates[part]})
    if measured and not set(ks) <= set(measured):
        raise UsageError(
            "This run has taken in its held-out events, and keeps estimates only for k = "
            f"{', '.join(map(str, measured))}; ask for those, or score it on later events with "
            f"{spelled(python='kg.evaluate', shell='--interactions')}."
        )

    def asked(scores: Mapping[str, float]) -> dict[str, float]:
        return {name: x for name, x in scores.items() if name == "users" or cutoff_of(name) in ks}

    results = {**estimates, "valid": asked(estimates["valid"]), "test": asked(estimates["test"])}
    if "groups" in estimates:
        results["groups"] = {name: asked(group) for name, group in estimates["groups"].items()}
    return results | {"estimated": True}


def cutoffs(k: int | Iterable[int], name: str = "k") -> list[int]:
    """One list length or several, checked and in ascending order."""
    return sorted({cutoff(value, name) for value in (k if isinstance(k, Iterable) else [k])})


def cutoff(k: object, name: str = "k") -> int:
    if not isinstance(k, Integral) or int(k) < 1:
        raise UsageError(f"{name} must be a whole number from 1 up, not {k!r}.")
    return int(k)
