"""Each placement against the simple rule that a shop would use in its place, on held-out events."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import stdtrit

from kgrec_dpao.caller import option
from kgrec_dpao.data.attributes.catalogue import SOLD_OUT
from kgrec_dpao.data.events.roles import as_times
from kgrec_dpao.data.events.types import TARGET
from kgrec_dpao.errors import UsageError
from kgrec_dpao.evaluation.metrics import user_metrics
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.events import EventParts, Events
from kgrec_dpao.graph.training_graph import pair_matrix
from kgrec_dpao.inference import controls as asked
from kgrec_dpao.inference.controls import ListControls
from kgrec_dpao.inference.diversity import cosines
from kgrec_dpao.inference.ids import row_of
from kgrec_dpao.inference.lists import Columns
from kgrec_dpao.runs.state import RunState
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.scoring.ranking import top_k

Part = Literal["valid", "test"]
CASES = 1000  # of each placement, by default
_BEST_SELLERS = "best sellers"


class _Case(NamedTuple):
    """One list and the rule's, as positions."""

    owner: int  # the user or item; cases of one owner are not independent
    wanted: np.ndarray
    listed: np.ndarray
    by_rule: np.ndarray


def in_stock(run: RunState) -> RunState:
    """What is sold out today was there to be had when the held-out events happened."""
    catalogue = run.ckg.catalogue
    if SOLD_OUT not in catalogue.values:
        return run
    values = {name: own for name, own in catalogue.values.items() if name != SOLD_OUT}
    return replace(run, ckg=replace(run.ckg, catalogue=replace(catalogue, values=values)))


def before(run: RunState, part: Part) -> RunState:
    """The run, whose lists know nothing of that part or a later one."""
    ckg, hidden = run.ckg, {part, "test"}

    def emptied(parts: EventParts | None) -> EventParts | None:
        return parts and parts._replace(**dict.fromkeys(hidden, parts.test.where(np.arange(0))))

    ckg = replace(ckg, events=emptied(ckg.events), guests=emptied(ckg.guests), test=ckg.test[:0])
    return replace(run, ckg=replace(ckg, valid=ckg.valid[:0]) if part == "valid" else ckg)


def placement_scores(
    run: RunState, ks: Sequence[int], most: int, part: Part = "test"
) -> pd.DataFrame:
    """See ``Run.evaluate_placements``."""
    ckg = run.ckg
    if len(getattr(ckg, part)) == 0:
        raise UsageError(
            "This run holds no events out, so its placements can only be scored on later ones; "
            f"give those to evaluate as {option('interactions')}."
        )
    pairs = pair_matrix(getattr(ckg, part), len(ckg.users), len(ckg.items))
    events = getattr(ckg.events, part) if ckg.events else Events.from_matrix(pairs)
    again = _buying_again(ckg, refit=part == "test")
    return _scores(_Tasks(before(in_stock(run), part), pairs, events, again, max(ks), most), ks)


def later_placement_scores(
    run: RunState, rows: pd.DataFrame, ks: Sequence[int], most: int
) -> pd.DataFrame:
    """The same on target events that the run lacks, as far as it has their users and items."""
    ckg = run.ckg
    users, items = ckg.users.positions(rows["user"]), ckg.items.positions(rows["item"])
    inside = (users >= 0) & (items >= 0)
    rows, shape = rows[inside], (len(ckg.users), len(ckg.items))
    times = as_times(rows["time"]) if "time" in rows else None
    events = Events.of(
        users[inside], items[inside], *shape, times=times, baskets=rows.get("basket")
    )
    if not ckg.repeats:  # no list may hold one
        events = events.where(~events.is_among(run.recommender.audiences.targets))
    again = _buying_again(ckg, refit=True)
    return _scores(_Tasks(run, events.binary, events, again, max(ks), most), ks)


def _buying_again(ckg: CKG, refit: bool) -> Scorer | None:
    from kgrec_dpao.runs.baselines import baseline  # needs torch

    return baseline("buy-again", ckg, refit) if ckg.repeats else None


def _scores(tasks: "_Tasks", ks: Sequence[int]) -> pd.DataFrame:
    rows = []
    for placement, rule, metric, found in tasks.each():
        cases = [*found]
        sizes = np.array([len(case.wanted) for case in cases])
        hits = np.zeros((2, len(cases), max(ks)), dtype=bool)
        for row, case in enumerate(cases):
            for side, listed in enumerate((case.listed, case.by_rule)):
                hits[side, row, : len(listed)] = np.isin(listed, case.wanted)
        for k in ks if cases else ():
            ours, theirs = (user_metrics(side, sizes, k)[f"{metric}@{k}"] for side in hits)
            margin = _margin(ours - theirs, [case.owner for case in cases])
            scores = ours.mean(), rule, theirs.mean(), margin, len(cases)
            rows.append((placement, f"{metric}@{k}", *scores))
    if not rows:
        raise UsageError("Placements are scored for users with a past, and these events have none.")
    names = ["placement", "metric", "score", "rule", "rule_score", "margin", "cases"]
    return pd.DataFrame(rows, columns=names)


def _margin(gaps: np.ndarray, owners: list[int]) -> float:
    """Half of the mean gap's 95% interval, from a standard error that is clustered by owner."""
    if (count := len(set(owners))) < 2:
        return 1.0  # the largest gap that there can be
    error = np.linalg.norm(np.bincount(owners, gaps - gaps.mean())) / len(gaps)
    return float(stdtrit(count - 1, 0.975) * error * np.sqrt(count / (count - 1)))


class _Tasks:
    """Lists come from the pipeline that serves them. Samples are the same for every model."""

    def __init__(
        self,
        run: RunState,
        pairs: sparse.csr_array,
        events: Events,
        again: Scorer | None,
        k: int,
        most: int,
    ) -> None:
        """``pairs`` are to be found, and ``events`` has their baskets. ``run`` knows neither."""
        self._ckg, self._own, self._later, self._events = run.ckg, run.recommender, pairs, events
        self._again, self._k, self._most = again, k, most
        self._audiences, self._past = self._own.audiences, self._own.audiences.targets
        self._new = (self._later > self._past).tocsr()
        self._has_past = np.diff(self._past.indptr) > 0
        self._sales = self._audiences.events.with_role(TARGET).matrix().sum(axis=0)

    def each(self) -> Iterator[tuple[str, str, str, Iterable[_Case]]]:
        """Each placement with its rule, its metric and its cases."""
        personal = "buying again" if self._again else _BEST_SELLERS
        yield asked.FOR_YOU, personal, "ndcg", self._own_lists(asked.FOR_YOU, self._later)
        if self._again:
            repeats = self._later.multiply(self._past).tocsr()
            yield asked.BUY_AGAIN, personal, "ndcg", self._own_lists(asked.BUY_AGAIN, repeats)
            new = self._own_lists(asked.NEW_FOR_YOU, self._new)
            yield asked.NEW_FOR_YOU, _BEST_SELLERS, "ndcg", new
        yield "guest's cart", _BEST_SELLERS, "hit_rate", self._carts(is_guest=True)
        yield "customer's cart", personal, "hit_rate", self._carts(is_guest=False)
        yield asked.TOGETHER, _BEST_SELLERS, "hit_rate", self._complements()
        of_its_kind = " of its kind" * (self._own.attributes.kinds is not None)
        yield asked.SIMILAR, _BEST_SELLERS + of_its_kind, "hit_rate", self._substitutes()
        yield "audience of non-buyers", "most active", "precision", self._prospects(False)
        if self._again:
            yield "audience", "most active", "precision", self._prospects(True)

    def _own_lists(self, placement: str, wanted: sparse.csr_array) -> Iterator[_Case]:
        users = self._sample(self._has_past & (np.diff(wanted.indptr) > 0))
        controls = ListControls(placement=placement)
        tables = self._own.recommend(self._ckg.users.ids(users), None, self._k, controls)
        lists, excluded = self._lists(tables, "user"), self._excluded(controls.lists_seen)
        for user in users:
            scores = self._sales if placement == asked.NEW_FOR_YOU else self._personal(user)
            by_rule = self._best(scores, row_of(excluded, user))
            yield _Case(user, row_of(wanted, user), lists(self._ckg.users[user]), by_rule)

    def _carts(self, is_guest: bool) -> Iterator[_Case]:
        """Half of a basket is the cart, and the rest is to be found."""
        for user, items in self._baskets():
            cart, hidden = np.split(items, [len(items) // 2])
            who, scores, left_out = None, self._sales, cart
            if not is_guest:
                who, scores = [self._ckg.users[user]], self._personal(user)
                left_out = np.append(cart, row_of(self._excluded(None), user))
            [table] = self._own.recommend(who, None, self._k, cart=self._ckg.items.ids(cart))
            listed = self._ckg.items.positions(table["item"])
            yield _Case(user, hidden, listed, self._best(scores, left_out))

    def _complements(self) -> Iterator[_Case]:
        cases = [(user, items[0], items[1:]) for user, items in self._baskets()]
        return self._of_items(asked.TOGETHER, cases, lambda _: self._sales)

    def _substitutes(self) -> Iterator[_Case]:
        """From an item that a user has given up, the new ones that they took are to be found."""
        dropped, rng = (self._past > self._later).tocsr(), np.random.default_rng(0)
        users = self._sample((np.diff(dropped.indptr) > 0) & (np.diff(self._new.indptr) > 0))
        cases = [(u, rng.choice(row_of(dropped, u)), row_of(self._new, u)) for u in users]
        kinds, sales = self._own.attributes.kinds, 1e-3 * self._sales / self._sales.max()

        def of_its_kind(item: int) -> np.ndarray:
            return sales if kinds is None else sales + cosines(kinds, np.array([item]))[0]

        return self._of_items(asked.SIMILAR, cases, of_its_kind)

    def _of_items(
        self,
        placement: str,
        cases: list[tuple[int, int, np.ndarray]],
        rule: Callable[[int], np.ndarray],
    ) -> Iterator[_Case]:
        anchors = {self._ckg.items[item] for _, item, _ in cases}
        lists = self._lists(self._own.related(placement, sorted(anchors), self._k), "anchor")
        for user, item, wanted in cases:
            yield _Case(user, wanted, lists(self._ckg.items[item]), self._best(rule(item), [item]))

    def _prospects(self, with_buyers: bool) -> Iterator[_Case]:
        """Of users with a past, since nothing could point to the others."""
        wanted = (
            (self._later if with_buyers else self._new) * self._has_past[:, None] > 0
        ).T.tocsr()
        items, excluded = self._sample(np.diff(wanted.indptr) > 0), self._excluded(with_buyers)
        controls, excluded = ListControls(include_seen=with_buyers), excluded.T.tocsr()
        tables = self._own.audience(self._ckg.items.ids(items), self._k, controls)
        lists = self._lists(tables, "item", "user")
        for item in items:
            by_rule = self._best(np.diff(self._past.indptr), row_of(excluded, item))
            yield _Case(item, row_of(wanted, item), lists(self._ckg.items[item]), by_rule)

    def _baskets(self) -> Iterator[tuple[int, np.ndarray]]:
        """Known customers' held-out baskets of two items or more, shuffled."""
        targets, rng = self._events.with_role(TARGET), np.random.default_rng(0)
        baskets = targets.by_basket() if self._own.affinities.has_baskets else targets
        owners = np.zeros(baskets.n_users, dtype=int)
        owners[baskets.users] = targets.users  # both are sorted by user
        for row in self._sample((baskets.sizes > 1) & self._has_past[owners]):
            yield int(owners[row]), rng.permutation(row_of(baskets.binary, row))

    def _personal(self, user: int) -> np.ndarray:
        if self._again is None:
            return self._sales
        own = self._audiences.histories.of_users(np.array([user]))
        scores = self._again.score_histories(own)[0]  # type: ignore[attr-defined]
        return np.pad(scores, (0, len(self._sales) - len(scores)))

    def _excluded(self, include_seen: bool | None) -> sparse.csr_array:
        return self._audiences.stored(include_seen).excluded

    def _sample(self, marks: np.ndarray) -> np.ndarray:
        return np.random.default_rng(0).permutation(np.flatnonzero(marks))[: self._most]

    def _best(self, scores: np.ndarray, left_out: np.typing.ArrayLike) -> np.ndarray:
        scores = scores.astype(np.float32)
        scores[np.asarray(left_out)] = -np.inf
        best, positions = top_k(scores[None], min(self._k, len(scores)))
        return positions[best > -np.inf]

    def _lists(
        self, tables: Iterable[Columns], lead: str, column: str = "item"
    ) -> Callable[[str], np.ndarray]:
        table = pd.concat(map(pd.DataFrame, tables))
        positions = getattr(self._ckg, f"{column}s").positions(table[column])
        rows = table.groupby(lead).indices
        return lambda id_: positions[rows.get(id_, [])]
