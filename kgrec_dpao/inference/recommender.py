"""The one entry point of inference, shared by ``Run``, the commands and the server.

Most requests need no torch. Whatever does is imported on first use.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from itertools import starmap
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from kgrec_dpao.caller import setting
from kgrec_dpao.data import notes
from kgrec_dpao.errors import UsageError, needing_packages
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.inference.attributes import ItemAttributes
from kgrec_dpao.inference.audiences import AHEAD, POPULAR, Audiences
from kgrec_dpao.inference.controls import SIMILAR, ListControls
from kgrec_dpao.inference.diversity import ItemSimilarity
from kgrec_dpao.inference.explain import Explainer, Reader
from kgrec_dpao.inference.explained_model import from_arrays
from kgrec_dpao.inference.explanation import Explanation
from kgrec_dpao.inference.histories import (
    NEW_USER,
    HistorySource,
    PastEvent,
    past_events,
    read_histories,
    read_history,
)
from kgrec_dpao.inference.ids import IdResolver, Ids, as_id, as_id_list, positions_of
from kgrec_dpao.inference.lists import Columns, ListBuilder
from kgrec_dpao.inference.model_spec import ModelSpec
from kgrec_dpao.inference.rules import RuleBook
from kgrec_dpao.inference.search import Search
from kgrec_dpao.scoring.approximate import ItemIndex
from kgrec_dpao.scoring.base import (
    Arrays,
    Attribution,
    FindsSimilar,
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

_SOURCES = pd.array(["popular", "model"], dtype="str")
_PLAIN = ListControls()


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

    def recommend(
        self,
        users: Ids | None,
        history: HistorySource | None,
        k: int,
        controls: ListControls | None = None,
    ) -> Iterator[Columns]:
        """Lists for known ``users``, by default all, or for the users of ``history``.

        Given both, ``history`` has the items of one user's current visit.
        """
        controls = controls or _PLAIN
        rules = self.rule_book.of(controls, k, controls.placement)
        if users is not None and history is not None:
            history = self._visit(users, history)
        if history is None:
            audience, rows = self.audiences.known(controls.lists_seen), self.ids.users(users)
            self._tell_of_cold(rows, are_named=users is not None)
        else:
            self.check_takes("users")
            names, events = read_histories(self.ckg, history, lambda: self.audiences.events)
            audience = self.audiences.given(
                names, events, self.inductive_scorer, controls.lists_seen
            )
            rows = np.arange(len(names))
            if count := (audience.scored_by == POPULAR).sum():
                notes.warn(
                    f"{count:,} of the histories have no usable item, and get popular items."
                )
        if rules.is_by_user:
            rules.check_users(audience.names(rows), self.ckg.users)

        def table(owners: np.ndarray, _: np.ndarray, columns: Columns) -> Columns:
            source = {} if history is None else {"source": _SOURCES[audience.scored_by[owners]]}
            return {"user": audience.names(owners)} | columns | source

        return starmap(table, self.lists.lists(audience, rows, k, rules))

    def refresh(self, values: Mapping[str, pd.Series]) -> None:
        """From the next request on, the catalogue has these values too; see ``Catalogue``."""
        attributes = self.attributes.refreshed(values)
        self.rule_book = RuleBook(self.ids, attributes, self._similarity, self._taken)

    def build_index(self) -> ItemIndex:
        """From now on, known users' unfiltered lists come from an approximate index."""
        self.lists.index = index = ItemIndex.of(self.scorer)
        return index

    def similar(
        self, item: str, k: int, controls: ListControls | None = None, user: str | None = None
    ) -> Columns:
        """A ``user`` changes no similarity; their own items and their filters are applied."""
        position = self.ids.item(item, among=self.data.n_items)
        if not isinstance(self.scorer, FindsSimilar):
            raise UsageError(
                f"{self.name} does not compare items; train another model, such as ease."
            )
        return self._for_viewer(self.scorer.similarities(position), [position], k, controls, user)

    def popular(self, k: int, controls: ListControls | None = None) -> Columns:
        """The items that most users have had, whatever the model."""
        return self._for_viewer(self.audiences.popular.scores, [], k, controls, None)

    def score(self, users: Ids, items: Ids) -> Columns:
        """The user, item and score of each pair. An unknown id gives NaN, and a warning."""
        ids = {"user": as_id_list(users), "item": as_id_list(items)}
        positions = (
            positions_of(self.ckg.users, ids["user"]),
            positions_of(self.ckg.items, ids["item"]),
        )
        for (kind, own), found in zip(ids.items(), positions, strict=True):
            if count := (found < 0).sum():
                first = own[found.argmin()]
                notes.warn(f"{count:,} pairs have no score, as their {kind} is unknown: {first!r}.")
        is_known = np.minimum(*positions) >= 0
        scores = np.full(len(is_known), np.nan, dtype=np.float32)
        rows, columns = (found[is_known] for found in positions)
        self._tell_of_cold(np.unique(rows), are_named=True)
        scores[is_known] = self.lists.scores(self.audiences.known(None), rows, columns)
        return {kind: pd.array(own, dtype="str") for kind, own in ids.items()} | {"score": scores}

    def history(self, user: str, k: int) -> list[PastEvent]:
        """The last ``k`` distinct events of a known user that the run holds, the latest first."""
        return past_events(self.ckg, self.audiences.events.of_users(self.ids.users([user])), k)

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
        target, name, position = self.ids.item(item), NEW_USER, -1
        if user is not None:
            name, position = as_id(user), int(positions_of(self.ckg.users, [as_id(user)])[0])
            name = self.ckg.users[position] if position >= 0 else name
        query, later = self._query(user, history, target)
        in_model = position if 0 <= position < self.data.n_users else None
        reader = Reader(name, in_model, verb, name_users)
        return self.explainer.explain(reader, query, target, k, later)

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
        raise UsageError(
            f"{self.name} cannot take new {new} without retraining; {', '.join(able)} and auto can."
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
        position = positions_of(self.ckg.users, [user])
        return self.audiences.events.of_users(position[position >= 0]).items

    def _for_viewer(
        self,
        scores: np.ndarray,
        hidden: list[int],
        k: int,
        controls: ListControls | None,
        user: str | None,
    ) -> Columns:
        controls = controls or _PLAIN
        rules = self.rule_book.of(controls, k, SIMILAR)
        if user is None and rules.is_by_user:
            raise UsageError("These filters are by user, so name the user who sees the list.")
        if user is None and controls.lists_seen is not None:
            notes.warn("No user is named, so no item counts as seen.")
        viewer, row = None if user is None else int(self.ids.users([user])[0]), np.zeros(1, int)
        audience = self.audiences.viewer(scores, hidden, viewer, controls.lists_seen)
        rules.check_users(audience.names(row), self.ckg.users)
        [(_, _, columns)] = self.lists.lists(audience, row, k, rules)
        return columns

    def _tell_of_cold(self, users: np.ndarray, are_named: bool) -> None:
        """Among all users, some without events are usual."""
        if len(cold := users[self.audiences.scored_by[users] == POPULAR]):
            example = f", such as {self.ckg.users[cold[0]]!r}," if are_named else ""
            (notes.warn if are_named else notes.chose)(
                f"{len(cold):,} of these users{example} have no usable history and get popular "
                "items."
            )

    def _visit(self, users: Ids, items: Any) -> HistorySource | None:
        """One user's further items, as ``read_histories`` takes them; None if they add nothing."""
        ids, is_mapping = as_id_list(users), isinstance(items, Mapping)
        if len(ids) != 1 or isinstance(items, pd.DataFrame | os.PathLike):
            raise UsageError(
                "A visit is one user with a list of items. For several users, give only a history "
                "that names them; each one's past is added to it."
            )
        items = items if is_mapping else as_id_list(items)
        if positions_of(self.ckg.users, ids)[0] < 0:
            notes.warn(f"The user {ids[0]!r} is unknown, so only the given items count.")
        elif not items:
            return None
        return {ids[0]: items}

    def _query(
        self, user: str | None, history: Ids | None, item: int
    ) -> tuple[Query, Attribution | None]:
        """The user as the list saw them, and what any events add that the model cannot read."""
        audiences, explainer = self.audiences, self.explainer
        visit = None if user is None or history is None else self._visit(user, history)
        if user is None or visit is not None:
            self.check_takes("users")
            if visit is None:
                events = read_history(self.ckg, () if history is None else history)
            else:
                events = read_histories(self.ckg, visit, lambda: audiences.events)[1]
            return explainer.new_user(events.positive()), None
        users = self.ids.users([user])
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
