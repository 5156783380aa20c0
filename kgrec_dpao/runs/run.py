"""A trained model with all that it needs to evaluate and recommend."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from kgrec_dpao.errors import UsageError
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.forgotten import note_place
from kgrec_dpao.inference.controls import SIMILAR, TOGETHER, ListControls
from kgrec_dpao.inference.explanation import Explanation
from kgrec_dpao.inference.given_tables import PairSource, read_pairs
from kgrec_dpao.inference.histories import HistorySource
from kgrec_dpao.inference.ids import Ids
from kgrec_dpao.machine import using_device
from kgrec_dpao.runs.display import run_html
from kgrec_dpao.runs.forget import narrowed
from kgrec_dpao.runs.placement_scores import placement_scores
from kgrec_dpao.runs.record import RunRecord
from kgrec_dpao.runs.scores import cutoff, cutoffs, evaluated, scored_lists
from kgrec_dpao.runs.state import RunState
from kgrec_dpao.runs.store import load_state, save_state
from kgrec_dpao.scoring.base import Scorer
from kgrec_dpao.storage import PathLike

if TYPE_CHECKING:  # loading a run must not import the readers of tables, which need Arrow
    from kgrec_dpao.data.tables import Encoding, TableSources
    from kgrec_dpao.features.vectors import VectorSource
    from kgrec_dpao.models.base import Model, TrainedModel
    from kgrec_dpao.reports.page import Page


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A trained model together with its graph, as ``train`` and ``load_run`` return it.

    A saved run needs nothing outside its folder.

    >>> import kgrec_dpao as kg
    >>> run = kg.train("demo", "ease")
    >>> run
    Run(ease on demo)
    >>> run.record["settings"]["l2"]
    250.0
    """

    state: RunState
    device: str = "cpu"  # where it ranks

    @property
    def ckg(self) -> CKG:
        """The run's own copy of its graph."""
        return self.state.ckg

    @property
    def scorer(self) -> Scorer:
        """What scores the items for a user, by their positions in ``ckg``."""
        return self.state.scorer

    @property
    def record(self) -> RunRecord:
        """JSON values: the settings, the training history and the library versions."""
        return self.state.record

    def __repr__(self) -> str:
        dpao = " with DPAO" if self.record["dpao"] else ""
        return f"Run({self.record['backbone']}{dpao} on {self.ckg.name or 'an unnamed graph'})"

    def _repr_html_(self) -> str:
        return run_html(repr(self), self.record)

    @cached_property
    def model(self) -> TrainedModel:
        """The trained torch module, in evaluation mode; under ``auto``, that of its graph model.

        It is a copy, so changing it does not change the run's scores.

        >>> import kgrec_dpao as kg
        >>> kg.train("demo", "lightgcn", epochs=1, dim=16).model.embeddings.shape
        torch.Size([1000, 16])
        """
        if not self.state.arrays:
            raise UsageError(
                f"{self.record['backbone']} is solved in closed form and has no torch module; its "
                "weights are in run.scorer."
            )
        return replace(self.state.recommender.stored).model.requires_grad_()

    def report(self, path: PathLike | None = None, force: bool = False) -> Page:
        """The page that ``kgrec report`` writes. It shows itself in a notebook.

        Given ``path``, it is also saved there as HTML. Replacing another file needs ``force``.

        >>> import kgrec_dpao as kg
        >>> page = kg.train("demo", "ease").report("ease.html")
        """
        from kgrec_dpao.runs.page import run_page  # needs torch and Matplotlib

        page = run_page(self.state)
        if path is not None:
            note_place(self.ckg.name, Path(path))
            page.write_html(Path(path), force)
        return page

    def evaluate(self, k: int | Sequence[int] = 20, max_users: int | None = None) -> dict[str, Any]:
        """Score the model on the validation and the test part, ranking all items.

        The result has the metrics at each cutoff ``k`` under ``valid`` and ``test``, and counts
        of the scored and skipped users under ``counts``. A refitted model has been trained on the
        validation pairs, so its ``valid`` repeats what was measured before the refit, at the
        cutoffs that were measured then. ``max_users`` scores a fixed sample of the users.

        Where they apply, ``groups`` has the test's ``repeats`` and ``new_items`` apart, and its
        ``new_users``, who have no training pair and are scored from their earlier events.

        A final or an updated run holds nothing out. It returns what was measured before, with
        ``estimated`` set.

        >>> import kgrec_dpao as kg
        >>> run = kg.train("demo", "ease")
        >>> results = run.evaluate(k=[10, 20])
        >>> results["test"]["recall@10"] < results["test"]["recall@20"]
        True
        """
        with using_device(self.device):
            return evaluated(self.state, k, max_users)

    def evaluate_placements(self, k: int | Sequence[int] = 10, cases: int = 1000) -> pd.DataFrame:
        """Score each placement and its simple rule on a fixed sample of ``cases`` of the test part.

        The columns are placement, metric, score, rule, rule_score, margin and cases. The two
        scores differ significantly if their gap is larger than the margin, that of a 95% interval.

        >>> import kgrec_dpao as kg
        >>> kg.train("demo", "ease").evaluate_placements(cases=20)["rule"].tolist()[:2]
        ['best sellers', 'best sellers']
        """
        return placement_scores(self.state, cutoffs(k), cutoff(cases, "cases"))

    def scored_lists(self, k: int = 20, max_users: int | None = None) -> pd.DataFrame:
        """The lists that ``evaluate`` scores on the test part: user, item, rank and score.

        Unlike ``recommend``'s, they know nothing of a user's test events, and may hold those items.

        >>> import kgrec_dpao as kg
        >>> kg.train("demo", "ease").scored_lists(k=5, max_users=3).shape
        (15, 4)
        """
        tables = map(pd.DataFrame, scored_lists(self.state, k, max_users))
        return pd.concat(tables, ignore_index=True)

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        history: HistorySource | None = None,
        cart: Ids | None = None,
        **controls: Any,
    ) -> pd.DataFrame:
        """Recommend the top ``k`` items to each of ``users``, by default to all users.

        The columns are user, item, rank and score, then label where items have titles. All of a
        user's events are their history, held out or not. What they have had is left out, unless
        the graph has ``repeats``. A disliked item is never listed.

        Args:
            history: A new user's items, or beside one user those of their current visit; or the
                items of many, as a mapping or a table of users and items.
                The column source then says "model" or "popular".
                A known user's past is merged with the items given. A list is oldest first, a
                user's mapping of items to numbers gives weights, and a table may have times.
            cart: Items to complete, which are never listed. Without a user or a history, the cart
                is a guest's.
            controls: ``placement`` ("for-you", "buy-again" or "new-for-you"), ``only``, ``never``,
                ``where``, ``include_seen``, ``max_per``, ``diversity``, ``offset``, ``boost``,
                ``pin``, ``reserve``, ``rest_after``, ``shown``, ``rules``, ``reasons`` and
                ``allow_unknown``, as the page on lists describes them. ``only`` and ``never`` also
                take each user's items, as a table or a mapping, whose key None means every user.

        >>> import kgrec_dpao as kg
        >>> run = kg.train("demo", "ease")
        >>> run.recommend("alice", k=3).columns.tolist()
        ['user', 'item', 'rank', 'score', 'label']
        >>> len(run.recommend(history=["amber-anchor"], k=3, where={"genre": "Horror"}))
        3
        """
        return _joined(self.iter_recommendations(users, k, history=history, cart=cart, **controls))

    def iter_recommendations(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        history: HistorySource | None = None,
        cart: Ids | None = None,
        **controls: Any,
    ) -> Iterator[pd.DataFrame]:
        """Yield ``recommend``'s result as a series of tables, for results too large for memory.

        >>> import kgrec_dpao as kg
        >>> run = kg.train("demo", "ease")
        >>> sum(len(table) for table in run.iter_recommendations(k=5))
        3000
        """
        asked = users, history, cutoff(k), ListControls(**controls), cart
        parts = self.state.recommender.recommend(*asked)

        def next_part() -> Any:
            with using_device(self.device):  # and not while the caller works on a table
                return next(parts, None)

        return map(pd.DataFrame, iter(next_part, None))

    def similar(
        self, item: Ids | None = None, k: int = 10, *, user: str | None = None, **controls: Any
    ) -> pd.DataFrame:
        """List ``k`` substitutes for ``item``.

        The columns are item, rank and score, then label where items have titles. Given a list of
        items, or by default all, the column anchor says whose list a row is in. The controls are
        those of ``recommend``. Name the ``user`` who sees the list to leave out their own items.

        >>> import kgrec_dpao as kg
        >>> run = kg.train("demo", "ease")
        >>> run.similar("amber-anchor", k=3)["rank"].tolist()
        [1, 2, 3]
        """
        asked = item, cutoff(k), ListControls(**controls), user
        return _joined(self.state.recommender.related(SIMILAR, *asked))

    def together(
        self, item: Ids | None = None, k: int = 10, *, user: str | None = None, **controls: Any
    ) -> pd.DataFrame:
        """List ``k`` items that are often bought with ``item``, in the form of ``similar``.

        The column source says "baskets", or "popular" where those have run out.

        >>> import kgrec_dpao as kg
        >>> kg.train("demo", "pop").together("amber-anchor", k=2)["source"].tolist()
        ['baskets', 'baskets']
        """
        asked = item, cutoff(k), ListControls(**controls), user
        return _joined(self.state.recommender.related(TOGETHER, *asked))

    def audience(
        self,
        item: Ids | None = None,
        k: int = 10,
        *,
        include_buyers: bool | None = None,
        only: Ids | None = None,
        never: Ids | None = None,
        offset: int = 0,
        reasons: bool = False,
    ) -> pd.DataFrame:
        """List the ``k`` users who are most likely to want ``item``: user, rank and score.

        Given a list of items, or by default all, the column item comes first. Those who have had
        the item count by default only with ``repeats``. ``only`` and ``never`` name users.

        >>> import kgrec_dpao as kg
        >>> kg.train("demo", "pop").audience("amber-anchor", k=3).columns.tolist()
        ['user', 'rank', 'score']
        """
        controls = ListControls(only, never, None, include_buyers, offset=offset, reasons=reasons)
        return _joined(self.state.recommender.audience(item, cutoff(k), controls))

    def score(
        self,
        pairs: PairSource,
        *,
        user_col: str | int | None = None,
        item_col: str | int | None = None,
        encoding: str = "utf-8",
    ) -> pd.DataFrame:
        """Score given pairs: a table or a file of users and items, or ``(user, item)`` tuples.

        The columns are user, item and score, with a row for every pair and a DataFrame's own index.
        The scores are those of ``recommend``. A pair with an unknown id has NaN, with a warning.

        >>> import kgrec_dpao as kg
        >>> run = kg.train("demo", "ease")
        >>> run.score([("alice", "amber-anchor"), ("alice", "unheard-of")])["score"].isna().tolist()
        [False, True]
        """
        table = read_pairs(pairs, user_col, item_col, encoding)
        return pd.DataFrame(self.state.recommender.score(table["user"], table["item"]), table.index)

    def explain(
        self,
        user: str | None,
        item: str,
        k: int = 5,
        *,
        history: Ids | None = None,
        verb: str | None = None,
        name_users: bool = False,
    ) -> Explanation:
        """Explain an item's score for a known ``user``, a ``history``, or a user and their visit.

        ``sentence`` and ``reasons`` are plain statements for the user. ``paths`` has the ``k``
        paths over training edges that contribute most, each with its nodes, relations and weight.

        Args:
            verb: What users do with items, such as "watched". By default it follows from the log.
            name_users: Whether the paths give the ids of other users.

        >>> import kgrec_dpao as kg
        >>> run = kg.train("demo", "ease")
        >>> item = run.recommend("alice", k=1)["item"][0]
        >>> run.explain("alice", item, verb="watched")["sentence"]
        'Because you watched ... of the people who watched it also watched this one, against ...'
        """
        return self.state.recommender.explain(user, item, cutoff(k), history, name_users, verb)

    def embeddings(self) -> pd.DataFrame:
        """The users' and items' embeddings, whose dot products are the scores.

        The columns are type ("user" or "item"), id and vector.

        >>> import kgrec_dpao as kg
        >>> run = kg.train("demo", "kgin", epochs=1, depth=2)
        >>> run.embeddings()["type"].value_counts().to_dict()
        {'user': 600, 'item': 400}
        """
        return self.state.recommender.embeddings()

    def with_items(
        self,
        items: TableSources | None = None,
        triples: TableSources | None = None,
        links: TableSources | None = None,
        *,
        item_attrs: Mapping[str, str] | None = None,
        item_vectors: VectorSource | None = None,
        encoding: Encoding = "utf-8",
    ) -> Run:
        """A copy of the run that also ranks cold-start items, from their attributes or triples.

        The tables have the forms that ``build_ckg`` takes. Nothing is retrained.

        >>> import pandas as pd
        >>> import kgrec_dpao as kg
        >>> run = kg.train("demo", "kgin", epochs=1, depth=2)
        >>> film = pd.DataFrame({"item": ["new-film"], "genre": ["Horror"]})
        >>> run.with_items(film).recommend("alice", only="new-film")["item"].tolist()
        ['new-film']
        """
        from kgrec_dpao.graph.new_items import ItemTables
        from kgrec_dpao.runs.update import with_cold_items  # needs torch

        tables = ItemTables(items, triples, links, item_attrs, item_vectors)
        return Run(with_cold_items(self.state, tables, encoding))

    def update(
        self,
        interactions: TableSources | None = None,
        items: TableSources | None = None,
        triples: TableSources | None = None,
        links: TableSources | None = None,
        *,
        item_attrs: Mapping[str, str] | None = None,
        item_vectors: VectorSource | None = None,
        store: PathLike | None = None,
        time_budget: float | None = None,
        seed: int = 0,
        threads: int | None = None,
        device: str = "cpu",
        **reading: Any,
    ) -> Run:
        """A copy of the run that has taken in new events, users and items, without training.

        The tables are read as the graph's own were, and what the run has already is skipped.

        Args:
            store: A server's store of live events and items, as a file or a URL. By default, the
                one that the run's folder was last served with; "none" reads none.
            time_budget: Seconds in which to also train on from the old weights.
            reading: ``user_col``, ``date_order`` and the like, as in ``build_ckg``.

        >>> import pandas as pd
        >>> import kgrec_dpao as kg
        >>> run = kg.train("demo", "ease", final=True)
        >>> today = pd.DataFrame({"user": ["newcomer"], "item": ["amber-anchor"]})
        >>> len(run.update(today).recommend("newcomer", k=3))
        3
        """
        from kgrec_dpao.data.options import TableOptions
        from kgrec_dpao.graph.new_items import ItemTables
        from kgrec_dpao.runs.update import updated  # needs torch

        tables = ItemTables(items, triples, links, item_attrs, item_vectors)
        options, state = TableOptions.of(**reading), narrowed(self.state, self.ckg.keeping_out())
        return Run(
            updated(state, interactions, tables, options, store, time_budget, seed, threads, device)
        )

    def forget(self, users: Ids) -> Run:
        """A copy of the run without these users' ids, events, triples and vectors.

        Its updates keep them out, and once it is saved so do all builds and trainings under its
        graph's name. What the shared weights have learned from them stays until a new training.

        >>> import kgrec_dpao as kg
        >>> "alice" in kg.train("demo", "ease").forget("alice").ckg.users
        False
        """
        return Run(narrowed(self.state, self.ckg.forget(users)))

    def depths(self) -> pd.DataFrame:
        """The number of hops over which the model aggregates for each user and item.

        The columns are type, id and depth. Without DPAO, all depths are equal. Where DPAO weighs
        the layers, own_weight, hop_1_weight and so on follow; past a node's depth they are 0.

        >>> import kgrec_dpao as kg
        >>> run = kg.train("demo", "kgin", epochs=1, depth=2)
        >>> run.depths()["depth"].unique().tolist()
        [2]
        """
        return self.state.depths()

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write the run to the folder ``path``. Replacing another run there needs ``force``.

        >>> import kgrec_dpao as kg
        >>> run = kg.train("demo", "ease")
        >>> run.save("runs/saved")
        >>> run.save("runs/saved", force=True)
        """
        save_state(self.state, Path(path), force)


def _joined(tables: Iterable[Any]) -> pd.DataFrame:
    return pd.concat(map(pd.DataFrame, tables), ignore_index=True)


def load_run(path: PathLike, device: str = "cpu", backbone: str | type[Model] | None = None) -> Run:
    """Load a run from its folder.

    ``device`` is where ``evaluate`` and ``recommend`` rank.

    Loading imports nothing that the run names. For a model from outside the package, ``backbone``
    supplies its class, which ``model`` and new users need.

    >>> import kgrec_dpao as kg
    >>> kg.train("demo", "pop").save("runs/popular")
    >>> kg.load_run("runs/popular")
    Run(pop on demo)
    """
    return Run(load_state(Path(path), device, backbone), device)
