"""The one entry point of inference, shared by ``Run``, the commands and the server.

Most requests need no torch. Whatever does is imported on first use.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from kgrec_dpao.caller import setting
from kgrec_dpao.data import notes
from kgrec_dpao.errors import MissingPackage, UsageError, needing_packages
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.inference import captions
from kgrec_dpao.inference.affinities import Affinities
from kgrec_dpao.inference.attributes import ItemAttributes
from kgrec_dpao.inference.audiences import AHEAD, POPULAR, Audiences, Customers, Recent
from kgrec_dpao.inference.controls import BUY_AGAIN, CART, ListControls
from kgrec_dpao.inference.diversity import ItemSimilarity
from kgrec_dpao.inference.explain import Explainer, Reader
from kgrec_dpao.inference.explained_model import from_arrays
from kgrec_dpao.inference.explanation import Explanation
from kgrec_dpao.inference.histories import (
    NEW_USER,
    HistorySource,
    PastEvent,
    past_events,
    read_history,
)
from kgrec_dpao.inference.ids import IdResolver, Ids, as_id_list, is_one_id, positions_of
from kgrec_dpao.inference.lists import Columns, ListBuilder
from kgrec_dpao.inference.model_spec import ModelSpec
from kgrec_dpao.inference.placements import Placements, View
from kgrec_dpao.inference.rules import ListRules, RuleBook, selected
from kgrec_dpao.inference.search import Search
from kgrec_dpao.scoring.approximate import ItemIndex
from kgrec_dpao.scoring.base import (
    Arrays,
    Attribution,
    Query,
    Scorer,
    ScoresHistories,
)
from kgrec_dpao.scoring.embeddings import (
    EmbeddingScorer,
    EncodesHistories,
    HasEmbeddings,
    hop_weights_of,
)
from kgrec_dpao.scoring.fold_in import FoldIn
from kgrec_dpao.scoring.histories import scores_histories
from kgrec_dpao.scoring.neighbours import CaughtUp

if TYPE_CHECKING:
    from kgrec_dpao.inference.stored_model import StoredModel
    from kgrec_dpao.models.base import Model

PLAIN = ListControls()


@dataclass(eq=False)
class Recommender:
    """Answers requests in the data's own ids. Each kind prepares what it needs on first use."""

    name: str  # of the run's backbone, for messages
    ckg: CKG
    scorer: Scorer
    spec: ModelSpec  # of the model whose weights are in ``arrays``
    arrays: Arrays
    refit: bool
    stored_fold_in: FoldIn | None = None
    own_class: type[Model] | None = None  # see StoredModel
    # A server with live events sets these. The second names the users who have any with some items.
    recent: Recent | None = None
    recent_users: Callable[[list[str]], list[str]] | None = None

    def recommend(
        self,
        users: Ids | None,
        history: HistorySource | None,
        k: int,
        controls: ListControls | None = None,
        cart: Ids | None = None,
    ) -> Iterator[Columns]:
        """Lists for ``users``, by default all, or for the users of ``history``.

        Given both, ``history`` has the items of one user's current visit. A ``cart`` alone is a
        guest's.
        """
        controls = controls or PLAIN
        rules = self.rule_book.of(controls, k, controls.placement if cart is None else CART)
        is_guest = users is None and history is None and cart is not None
        if is_guest:
            customers, reader = self.audiences.nobody(NEW_USER), None
        else:
            customers, reader = self._customers(users, history, controls.allow_unknown)
        audience = self.audiences.of(customers, controls.lists_seen, reader)
        is_cold = audience.scored_by == POPULAR
        if cart is None and controls.placement != BUY_AGAIN:
            _tell_of_cold(
                customers.ids[is_cold & customers.is_known], users is not None or reader is not None
            )
        if rules.is_by_user:
            rules.check_users(customers.ids, self.ckg.users)
        has_source = reader is not None or (users is not None and is_cold.any())
        explain = partial(self._sentence, customers)
        view = self._placements.for_customers(audience, customers, controls, cart, explain)
        if cart is None and not has_source:
            view = view._replace(source=None)
        return self._tables(view, k, rules, controls, "user")

    def related(
        self,
        placement: str,
        items: Ids | None,
        k: int,
        controls: ListControls = PLAIN,
        user: str | None = None,
    ) -> Iterator[Columns]:
        """``similar`` or ``together``. Unless ``items`` is one id, ``anchor`` has a list's item.

        A ``user`` changes no score; their own items and their filters are applied.
        """
        rules = self.rule_book.of(controls, k, placement)
        if user is None and rules.is_by_user:
            raise UsageError("These filters are by user, so name the user who sees the list.")
        if user is None and controls.lists_seen is not None:
            notes.warn("No user is named, so no item counts as seen.")
        viewer = self.audiences.nobody("")
        if user is not None:
            viewer = self._customers([user], None, controls.allow_unknown)[0]
            rules.check_users(viewer.ids, self.ckg.users)
        anchors = self.ids.items(items)
        view = self._placements.for_items(placement, anchors, viewer, controls)
        return self._tables(view, k, rules, controls, None if is_one_id(items) else "anchor")

    def audience(
        self, items: Ids | None, k: int, controls: ListControls = PLAIN
    ) -> Iterator[Columns]:
        """The users for items. ``only`` and ``never`` name users, and ``include_seen`` buyers."""
        only, never = (
            selected(None if ids is None else as_id_list(ids), self.ckg.users, keeps, "users")
            for ids, keeps in ((controls.only, True), (controls.never, False))
        )
        rules = ListRules(only=only, never=never, offset=controls.offset)
        anchors = self.ids.items(items)
        changed = self.recent_users([*self.ckg.items.ids(anchors)]) if self.recent_users else []
        live = self.audiences.named(
            [user for user in changed if user in self.ckg.users], self.recent
        )
        view = self._placements.of_users(anchors, controls.include_seen, live)
        lists = ListBuilder(self.ckg.users, None, "user")
        return self._tables(view, k, rules, controls, None if is_one_id(items) else "item", lists)

    def refresh(self, values: Mapping[str, pd.Series]) -> None:
        """From the next request on, the catalogue has these values too; see ``Catalogue``."""
        attributes = self.attributes.refreshed(values)
        self.rule_book = RuleBook(self.ids, attributes, self._similarity, self._taken)

    def build_index(self) -> ItemIndex:
        """From now on, known users' unfiltered lists come from an approximate index."""
        self.lists.index = index = ItemIndex.of(self.scorer)
        return index

    def popular(self, k: int, controls: ListControls = PLAIN) -> Columns:
        """What a user gets of whom nothing is known."""
        rules = self.rule_book.of(controls, k, controls.placement)
        if rules.is_by_user:
            raise UsageError("These filters are by user, so name the user who sees the list.")
        guest = self.audiences.nobody("")
        audience = self.audiences.of(guest, None)
        view = self._placements.for_customers(audience, guest, controls, None, lambda *_: None)
        return next(self._tables(view._replace(source=None), k, rules, controls, None))

    def score(self, users: Ids, items: Ids) -> Columns:
        """The user, item and score of each pair. An unknown id gives NaN, and a warning."""
        ids = {"user": as_id_list(users), "item": as_id_list(items)}
        rows, distinct = pd.factorize(pd.Index(ids["user"], dtype="str"))
        customers = self.audiences.named(list(distinct), self.recent)
        columns = positions_of(self.ckg.items, ids["item"])
        marks = customers.is_known[rows], columns >= 0
        for (kind, own), found in zip(ids.items(), marks, strict=True):
            if count := (~found).sum():
                first = own[found.argmin()]
                notes.warn(f"{count:,} pairs have no score, as their {kind} is unknown: {first!r}.")
        is_known, audience = marks[0] & marks[1], self.audiences.of(customers, None)
        _tell_of_cold(customers.ids[(audience.scored_by == POPULAR) & customers.is_known], True)
        scores = np.full(len(is_known), np.nan, dtype=np.float32)
        scores[is_known] = self.lists.scores(audience, rows[is_known], columns[is_known])
        return {kind: pd.array(own, dtype="str") for kind, own in ids.items()} | {"score": scores}

    def history(self, user: str, k: int) -> list[PastEvent]:
        """The last ``k`` distinct events of a known user, the latest first."""
        return past_events(self.ckg, self._customers([user], None)[0].events(), k)

    def explain(
        self,
        user: str | None,
        item: str,
        k: int,
        history: Ids | None = None,
        name_users: bool = False,
        verb: str | None = None,
    ) -> Explanation:
        """Why ``item`` scores as it does in the list for that user, that history, or both."""
        if user is None and history is None:
            raise UsageError("Give a user, a history, or both.")
        target = self.ids.item(item)
        if user is None:  # their history may be a mapping of items to weights
            self.check_takes("users")
            events = read_history(self.ckg, () if history is None else history)
            customers = self.audiences.nobody(NEW_USER)._replace(events=lambda: events)
        else:
            customers, _ = self._customers([user], history)
        return self._explained(customers, 0, target, k, verb, name_users)

    def embeddings(self) -> pd.DataFrame:
        if not isinstance(self.scorer, HasEmbeddings):
            raise UsageError(
                f"The scores of {self.name} are not dot products, so it has no embeddings to "
                "export; train a model such as kgin or lightgcn."
            )
        if hop_weights_of(self.scorer):
            notes.warn(
                "These are the model's own vectors. The run's lists add DPAO's paths to their dot "
                "products; for vectors that give its lists, train with "
                f"{setting('layer_weights', 'plain')}."
            )
        users, items = self._embeddings_of_whole_histories().vectors()
        ids = [*list(self.ckg.users)[: len(users)], *list(self.ckg.items)[: len(items)]]
        types = ["user"] * len(users) + ["item"] * len(items)
        return pd.DataFrame({"type": types, "id": ids, "vector": [*users, *items]})

    def takes(self, new: Literal["users", "items"]) -> bool:
        """Whether the model can score new users, or new items, without retraining."""
        if new == "users" and (self.stored_fold_in or scores_histories(self.scorer)):
            return True
        return getattr(self.stored.model_class, f"takes_new_{new}")

    def check_takes(self, new: Literal["users", "items"]) -> None:
        """Raise unless the model can score new users, or new items, without retraining."""
        if self.takes(new):
            return
        from kgrec_dpao.models.lookup import needs_code
        from kgrec_dpao.models.registry import MODELS

        if not self.own_class and self.spec["backbone"] not in MODELS:
            raise UsageError(f"{self.name} cannot take new {new} as it is. {needs_code(self.name)}")
        able = [name for name, model in MODELS.items() if getattr(model, f"takes_new_{new}")]
        if self.name in able:
            raise UsageError(
                f"No part of this run of {self.name} takes new {new}; train it again with "
                f"{setting('graph_model', 'kgin')}."
            )
        raise UsageError(
            f"{self.name} cannot take new {new} without retraining; these can: {', '.join(able)}."
        )

    @cached_property
    def ids(self) -> IdResolver:
        return IdResolver(self.ckg)

    @property
    def attributes(self) -> ItemAttributes:
        return self.rule_book.attributes

    @cached_property
    def rule_book(self) -> RuleBook:
        attributes = ItemAttributes(self.ids, self.ckg.catalogue)
        return RuleBook(self.ids, attributes, self._similarity, self._taken)

    @cached_property
    def audiences(self) -> Audiences:
        settings = self.spec["settings"]
        cold_start = bool(settings.get("cold_start")) and not settings.get("sequential")
        fitted = self.data.histories
        return Audiences(self.ckg, self.scorer, fitted, self._history_reader, cold_start)

    @cached_property
    def affinities(self) -> Affinities:
        return Affinities(self.ckg, self.scorer, self.audiences, self._similarity)

    @cached_property
    def lists(self) -> ListBuilder:
        return ListBuilder(self.ckg.items, self.ckg.item_labels)

    @property
    def search(self) -> Search:
        return self.ids.search

    @cached_property
    def data(self) -> TrainingGraph:
        """What the model was fitted on."""
        return self.ckg.training_graph(with_validation=self.refit)

    @cached_property
    def stored(self) -> StoredModel:
        with needing_packages(f"Running the layers of {self.spec['backbone']}"):
            from kgrec_dpao.inference.stored_model import StoredModel

        return StoredModel(self.spec, self.arrays, self.data, own_class=self.own_class)

    @cached_property
    def fold_in(self) -> FoldIn | None:
        """What scores new users in NumPy, where the embeddings need it and the model has it."""
        if self.stored_fold_in or not self._needs_layers:
            return self.stored_fold_in
        return self.stored.fold_in(self._embeddings) if self.arrays else None

    @cached_property
    def inductive_scorer(self) -> Scorer:
        """The scorer, extended to new users if the model takes them."""
        if self.fold_in is None:
            return self.layered_scorer
        assert isinstance(self.scorer, HasEmbeddings)
        return self.scorer.with_embeddings(self.fold_in.behind(self._embeddings))

    @cached_property
    def layered_scorer(self) -> Scorer:
        """The same on the model's own layers in torch, whose gradients explain a score."""
        if not (self._needs_layers and self.stored.model_class.takes_new_users):
            return self.scorer
        assert isinstance(self.scorer, HasEmbeddings)
        return self.scorer.with_embeddings(self.stored.inductive(self._embeddings))

    @cached_property
    def explainer(self) -> Explainer:
        model = from_arrays(self.data, self.scorer, self.arrays, self.fold_in)
        if model is None:
            with needing_packages(f"Explaining {self.spec['backbone']}"):
                from kgrec_dpao.inference.stored_model import from_layers

            model = from_layers(self.stored, self.layered_scorer)
        return Explainer(self.ids, model)

    @property
    def _embeddings(self) -> EmbeddingScorer:
        assert isinstance(self.scorer, HasEmbeddings)
        return self.scorer.embeddings()

    def _embeddings_of_whole_histories(self) -> EmbeddingScorer:
        """With the vectors that the lists use, for the users who are ahead of the model."""
        own, audiences = self._embeddings, self.audiences
        ahead = np.flatnonzero(audiences.scored_by[: len(own.users)] == AHEAD)
        reader = self._history_reader() if len(ahead) else None
        encoder = reader.embeddings() if isinstance(reader, HasEmbeddings) else None
        if not isinstance(encoder, EncodesHistories):
            return own
        users, histories = own.users.copy(), audiences.histories.of_users(ahead)
        users[ahead] = encoder.encode(replace(histories, known_users=ahead))
        return replace(own, users=users)

    def _taken(self, user: str) -> np.ndarray:
        return self.audiences.named([user], self.recent).events().items

    def _customers(
        self, users: Ids | None, history: HistorySource | None, allow_unknown: bool = False
    ) -> tuple[Customers, Scorer | None]:
        """Those whom a request names, and what scores any history that it gives."""
        if users is not None and history is not None:
            history = self._visit(users, history)
        if history is not None:
            self.check_takes("users")
            customers = self.audiences.with_history(history, self.recent)
            if users is not None and customers.positions[0] < 0:
                notes.warn(
                    f"The user {customers.ids[0]!r} is unknown, so only the given items count."
                )
            return customers, self.inductive_scorer
        if users is None:
            return self.audiences.everyone(), None
        customers = self.audiences.named(as_id_list(users), self.recent)
        if not (allow_unknown or customers.is_known.all()):
            self.ids.users(customers.ids[~customers.is_known])  # which raises
        return customers, None

    @property
    def _placements(self) -> Placements:
        return Placements(self.ckg, self.audiences, self.affinities, self.attributes)

    def _tables(
        self,
        view: View,
        k: int,
        rules: ListRules,
        controls: ListControls,
        lead: str | None,
        lists: ListBuilder | None = None,
    ) -> Iterator[Columns]:
        """``lead`` is the column that says whose list an entry is in."""
        every_row = np.arange(len(view.audience.subjects))
        for rows, items, columns in (lists or self.lists).lists(view.audience, every_row, k, rules):
            if view.source:
                columns["source"] = pd.array(view.source(rows, items, columns["score"]), "str")
            if controls.reasons:
                entries = zip(rows, items, columns.get("promoted", items < 0), strict=True)
                texts = [captions.PROMOTED if x else view.reason(*entry) for *entry, x in entries]
                columns["reason"] = pd.array(texts, dtype="str")
            yield ({lead: view.owners(rows)} if lead else {}) | columns

    def _sentence(self, customers: Customers, row: int, item: int) -> str | None:
        """None where only torch can explain the model, and that is not installed."""
        with suppress(MissingPackage):
            return self._explained(customers, row, item, 0)["sentence"]
        return None

    def _explained(
        self,
        customers: Customers,
        row: int,
        item: int,
        k: int,
        verb: str | None = None,
        name_users: bool = False,
    ) -> Explanation:
        position = int(customers.positions[row])
        in_model = position if 0 <= position < self.data.n_users else None
        reader = Reader(customers.ids[row], in_model, self.attributes, verb, name_users)
        later = None
        if position < 0 or (customers.is_changed[row] and self.takes("users")):
            events, rows = customers.events(), np.array([row])
            known = None if events.known_users is None else events.known_users[rows]
            query = self.explainer.new_user(
                replace(events.of_users(rows), known_users=known).positive()
            )
        else:
            query, later = self._query(np.array([position]), item)
        return self.explainer.explain(reader, query, item, k, later)

    def _visit(self, users: Ids, items: Any) -> HistorySource | None:
        """One user's further items, as ``read_histories`` takes them; None if they add nothing."""
        ids, is_mapping = as_id_list(users), isinstance(items, Mapping)
        if len(ids) != 1 or isinstance(items, pd.DataFrame | os.PathLike):
            raise UsageError(
                "A visit is one user with a list of items. For several users, give only a history "
                "that names them; each one's past is added to it."
            )
        items = items if is_mapping else as_id_list(items)
        is_known = positions_of(self.ckg.users, ids)[0] >= 0
        return None if is_known and not items else {ids[0]: items}

    def _query(self, users: np.ndarray, item: int) -> tuple[Query, Attribution | None]:
        """A known user as the list saw them, and what any events add that the model cannot read."""
        audiences, explainer = self.audiences, self.explainer
        events = replace(audiences.histories.of_users(users), known_users=users)
        if audiences.scored_by[users[0]] != AHEAD:
            query = explainer.known_user(int(users[0]))
            if query.user is not None and scores_histories(self.scorer):
                query = explainer.new_user(events)._replace(user=query.user)
            return query, None
        if isinstance(ahead := audiences.ahead, CaughtUp) and item < self.data.n_items:
            return explainer.caught_up(int(users[0]), events, *ahead.gains(int(users[0]), item))
        return explainer.new_user(events), None

    def _history_reader(self) -> Scorer | None:
        """The scorer as one that reads histories in NumPy, so that a server gives the same list."""
        if scores_histories(self.scorer):
            return self.scorer
        has_fold_in = self.stored_fold_in or (find_spec("torch") and self.fold_in)
        return self.inductive_scorer if has_fold_in else None

    @cached_property
    def _similarity(self) -> ItemSimilarity:
        return ItemSimilarity(self.ckg, self.audiences.targets)

    @cached_property
    def _needs_layers(self) -> bool:
        """Whether the scorer has embeddings that cannot, by themselves, score a new user."""
        scorer = self.scorer
        return isinstance(scorer, HasEmbeddings) and not isinstance(
            scorer.embeddings(), ScoresHistories
        )


def _tell_of_cold(users: pd.Index, are_named: bool) -> None:
    """Among all users, some without events are usual."""
    if len(users):
        example = f", such as {users[0]!r}," if are_named else ""
        (notes.warn if are_named else notes.chose)(
            f"{len(users):,} of these users{example} have no usable history and get popular items."
        )
