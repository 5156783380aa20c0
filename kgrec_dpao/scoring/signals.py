"""What the second stage knows about a user and a candidate, besides the models' scores.

A feature is named ``signal.detail``, and explanations add up the features of each signal.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from kgrec_dpao.data.events.ordering import run_starts
from kgrec_dpao.data.events.types import EVIDENCE, TARGET
from kgrec_dpao.graph.events import Events
from kgrec_dpao.scoring.base import Arrays
from kgrec_dpao.scoring.products import Matrix, plain_product
from kgrec_dpao.scoring.rhythms import (
    Features,
    ItemRhythms,
    Slots,
    clocks,
    item_rhythms,
    recent_counts,
    repeat_rhythms,
)
from kgrec_dpao.scoring.trends import trend_ratios

_DAY = np.timedelta64(1, "D")
_TREND_HALF_LIVES, _REPEAT_HALF_LIVES = (3, 14), (14, 120)  # in days
_TRANSITION_LAGS, _RECENT_EVENTS, _RECENT_DECAY = 3, 20, 0.75
_SMALLEST_FAMILY = 3
_DENSE_SHARE = 0.04  # of entries, above which a dense matrix multiplies faster
_CELLS_PER_SEARCH = 64  # of a dense matrix, which are filled in the time of one sparse look-up


class Pairs(NamedTuple):
    """Candidates, sorted by user. Users are rows of the histories that are being scored."""

    users: np.ndarray
    items: np.ndarray

    def entries_of(self, matrix: sparse.csr_array) -> np.ndarray:
        """The pairs' entries in a user × item matrix."""
        if len(self.users) == 0:
            return np.zeros(0, dtype=matrix.dtype)
        if matrix.shape[0] * matrix.shape[1] < _CELLS_PER_SEARCH * len(self.users):
            return matrix.toarray()[self.users, self.items]
        matrix.sum_duplicates()  # so that each look-up is a binary search
        return matrix[self.users, self.items]


class ItemContent(NamedTuple):
    """What items are, as opposed to who had them. Either matrix may have no entries."""

    attributes: sparse.csr_array  # item × node: unit rows over the neighbours in the triples
    features: np.ndarray  # item × d: unit rows from text or given vectors

    def to_arrays(self) -> Arrays:
        parts = {name: getattr(self.attributes, name) for name in ("data", "indices", "indptr")}
        return parts | {"shape": np.array(self.attributes.shape), "features": self.features}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        parts = arrays["data"], arrays["indices"], arrays["indptr"]
        attributes = sparse.csr_array(parts, shape=tuple(arrays["shape"]))
        attributes.check_format()  # SciPy's products trust the indices
        return cls(attributes, arrays["features"])


@dataclass(frozen=True, eq=False)
class Signals:
    """Computes the features that a log supports: an undated one has no trends, for instance."""

    known: Events  # what the first stage was fitted on, with a column for every item
    content: ItemContent

    def features(self, histories: Events, pairs: Pairs) -> Features:
        names, profiles = self._profiles(histories)
        for name, values in self._item_features.items():
            yield name, values[pairs.items]
        yield "activity.items", np.log1p(histories.sizes)[pairs.users]
        usual = (profiles @ self._popularity)[pairs.users]
        yield "popularity.of_history", usual
        yield "popularity.over_history", _coarse(self._popularity[pairs.items] - usual)
        rows = pairs.users + histories.n_users * np.arange(len(names))[:, None]
        matches = dict(self._matches(profiles, rows, pairs))
        for number, name in enumerate(names):
            yield from ((f"{signal}{name}", values[number]) for signal, values in matches.items())
        yield from self._own_events(histories, pairs)

    def _profiles(self, histories: Events) -> tuple[list[str], sparse.csr_array]:
        """Users as means of their items: of all and, in an ordered log, of the latest ones.

        They are stacked, since SciPy takes longer to start on a request's few rows than to finish.
        """
        every, n_users = histories.strengths, histories.n_users
        owners = np.arange(n_users).repeat(np.diff(every.indptr))
        parts = {"all": (owners, every.indices, every.data)}
        if self.known.times is not None:
            ages, users, items = histories.ages(), histories.users, histories.items
            recent = ages < _RECENT_EVENTS
            parts["recent"] = n_users + users[recent], items[recent], _RECENT_DECAY ** ages[recent]
            last = np.unique(users[ages == 0].astype(np.int64) << 32 | items[ages == 0])
            parts["last"] = 2 * n_users + (last >> 32), last & 0xFFFFFFFF, np.ones(len(last))
        rows, items, weights = map(np.concatenate, zip(*parts.values(), strict=True))
        shares = (weights / np.bincount(rows, weights).clip(min=1e-9)[rows]).astype(np.float32)
        starts = rows.searchsorted(np.arange(len(parts) * n_users + 1))
        layout = shares, items.astype(np.int32), starts.astype(np.int32)
        return [*parts], sparse.csr_array(layout, (len(starts) - 1, histories.n_items))

    def _matches(self, profiles: sparse.csr_array, rows: np.ndarray, pairs: Pairs) -> Features:
        """(profiles, pairs) for each signal. ``rows`` has each pair's rows of ``profiles``."""
        attributes, features = self.content
        if attributes.nnz:
            own, liked = attributes[pairs.items], profiles @ attributes
            places = np.arange(len(pairs.items)).repeat(np.diff(own.indptr))
            asked = Pairs(rows[:, places].ravel(), np.tile(own.indices, len(rows)))
            shared = asked.entries_of(liked).reshape(len(rows), -1) * own.data
            yield (
                "attributes.",
                np.array([np.bincount(places, x, len(pairs.items)) for x in shared]),
            )
        n_users = profiles.shape[0] // len(rows)
        ends = pairs.users.searchsorted(np.arange(n_users + 1)).tolist()
        each = [*enumerate(pairs.items[start:end] for start, end in pairwise(ends))]
        if features.size:
            means = (profiles @ features).reshape(len(rows), -1, features.shape[1])
            yield "text.", np.hstack([means[:, user] @ features[items].T for user, items in each])
        if self.known.times is None:
            return
        if sparse.issparse(table := self._transitions):
            yield "transitions.from_", plain_product(profiles, table)[rows, pairs.items]
            return
        # Whole rows would be read from memory for the sake of a few candidates.
        shares, found = profiles.toarray().reshape(len(rows), n_users, -1), []
        for user, items in each:
            past = profiles.indices[profiles.indptr[user] : profiles.indptr[user + 1]]
            cells = past[:, None] * np.intp(table.shape[1]) + items
            found.append(shares[:, user, past] @ table.take(cells))
        yield "transitions.from_", np.hstack(found)

    def _own_events(self, histories: Events, pairs: Pairs) -> Features:
        """The user's events with the candidate itself: earlier purchases, or views."""
        targets, items = histories.with_role(TARGET), np.arange(histories.n_items)
        every = Slots.of(histories, *pairs, items)
        bought = every if targets is histories else Slots.of(targets, *pairs, items)
        yield "own_events.evidence", every.totals(histories.has_role(EVIDENCE)[every.rows])
        yield "own_events.targets", bought.totals()
        yield from self._rhythms(targets, pairs, bought)
        repeats = 1 - targets.sizes / np.diff(targets.offsets).clip(min=1)
        yield "activity.repeat_share", repeats[pairs.users]
        if histories.times is not None:
            yield "own_events.recency", every.totals(1 / (1 + histories.ages()[every.rows]))
        if not (histories.is_dated and self.known.is_dated and len(histories)):
            return
        assert histories.times is not None
        assert targets.times is not None
        latest = histories.times[(histories.offsets[1:] - 1).clip(min=0)]
        now = np.maximum(latest, self._now)
        yield "activity.days_idle", np.log1p((now - latest) / _DAY)[pairs.users]
        days = (targets.times - now[targets.users]) / _DAY
        is_order = run_starts(targets.users) | run_starts(targets.times)
        for half_life in _REPEAT_HALF_LIVES:
            weights = np.exp2(days / half_life)
            own = bought.totals(weights[bought.rows])
            orders = np.bincount(targets.users, weights * is_order, histories.n_users)
            yield f"own_events.decayed_{half_life}", own
            yield f"own_events.share_of_orders_{half_life}", own / (0.5 + orders[pairs.users])

    def _rhythms(self, targets: Events, pairs: Pairs, slots: Slots) -> Features:
        """How often and how lately the user bought the candidate, and others of its families."""
        own_clocks = clocks(targets, self._now if self.known.is_dated else None)
        for unit, ages in own_clocks if len(targets) else ():
            firsts = targets.offsets[pairs.users].clip(max=len(targets) - 1)
            yield (
                f"activity.{unit}",
                np.log1p(ages[firsts]) * (targets.users[firsts] == pairs.users),
            )
        for clock in own_clocks:
            if len(slots.rows) and clock.unit in self._item_rhythms:
                gaps = self._item_rhythms[clock.unit].usual_gaps[pairs.items]
                yield from _named("own_events.", repeat_rhythms(slots, clock, gaps))
        for name, of_items in self._families.items():
            slots = Slots.of(targets, *pairs, of_items)
            yield f"attributes.{name}_count", slots.totals()
            for clock in own_clocks[-1:]:
                yield from _named(f"attributes.{name}_", recent_counts(slots, clock))

    @cached_property
    def _families(self) -> dict[str, np.ndarray]:
        """Each item's narrowest attribute that others share, and its narrowest common one."""
        marks, families = self.content.attributes.sign(), {}
        sizes, (n_items, n_nodes) = marks.sum(axis=0), marks.shape
        for name, least in (("family", _SMALLEST_FAMILY), ("wider_family", n_items**0.5)):
            rarity = (marks * ((sizes >= least) / sizes.clip(min=1))).tocsr()
            rarity.eliminate_zeros()
            if rarity.nnz:
                alone = n_nodes + np.arange(n_items)
                nodes = np.where(np.diff(rarity.indptr), rarity.argmax(axis=1), alone)
                families[name] = np.unique(nodes, return_inverse=True)[1]
        return families

    @cached_property
    def _item_rhythms(self) -> dict[str, ItemRhythms]:
        targets = self.known.with_role(TARGET)
        now = self._now if targets.is_dated else None
        return {clock.unit: item_rhythms(targets, clock) for clock in clocks(targets, now)}

    @cached_property
    def _item_features(self) -> dict[str, np.ndarray]:
        known = self.known
        features = {"popularity.item": _coarse(self._popularity)}
        targets = known.with_role(TARGET)
        if len(targets) > targets.binary.nnz:
            again, buyers = ((targets.matrix() > n).sum(axis=0) for n in (1, 0))
            features["popularity.repeat_rate"] = _coarse(np.log((1 + again) / (5 + buyers)))
        if known.is_dated:
            for half_life in _TREND_HALF_LIVES:
                features[f"trend.{half_life}"] = _coarse(np.log(trend_ratios(known, half_life)))
        for rhythms in self._item_rhythms.values():
            features |= {name: _coarse(2 * x) for name, x in rhythms.features.items()}
        return features

    @cached_property
    def _popularity(self) -> np.ndarray:
        """The log of each item's degree, relative to the mean so that a refit does not shift it."""
        degrees = self.known.binary.sum(axis=0)
        return np.log(0.05 + degrees / degrees[degrees > 0].mean())

    @cached_property
    def _transitions(self) -> Matrix:
        """Item × item: how often one follows the other closely, over the first one's total."""
        users, items, n_items = self.known.users, self.known.items, self.known.n_items
        counts = sparse.csr_array((n_items, n_items), dtype=np.float32)
        for lag in range(1, _TRANSITION_LAGS + 1):
            rows = np.flatnonzero(users[lag:] == users[:-lag])
            weights = np.full(len(rows), 1 / lag, dtype=np.float32)
            counts += sparse.csr_array((weights, (items[rows], items[rows + lag])), counts.shape)
        counts += counts.T / 2  # the order of events that are close together is partly chance
        shares = (counts / (10 + counts.sum(axis=1))[:, None]).tocsr().astype(np.float32)
        return shares.toarray() if shares.nnz > _DENSE_SHARE * n_items**2 else shares

    @cached_property
    def _now(self) -> np.datetime64:
        assert self.known.times is not None
        return self.known.times.max()


def _named(prefix: str, features: Features) -> Features:
    return ((prefix + name, values) for name, values in features)


def _coarse(values: np.ndarray) -> np.ndarray:
    """An exact value would identify an item, and the trees would memorise its validation pairs."""
    return np.round(3 * values) / 3
