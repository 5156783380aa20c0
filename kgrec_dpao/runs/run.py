"""A trained model with all that it needs to evaluate and recommend."""

from __future__ import annotations

import logging
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kgrec_dpao.errors import DataError, UsageError, needing_packages
from kgrec_dpao.evaluation.groups import new_users, repeats_and_new_items
from kgrec_dpao.evaluation.metrics import cutoff_of
from kgrec_dpao.evaluation.splits import HeldOut, held_out_part
from kgrec_dpao.graph.ckg import CKG
from kgrec_dpao.graph.store import read_ckg, stored_fingerprint
from kgrec_dpao.inference.content import item_content
from kgrec_dpao.inference.controls import Caps, ItemSelection, ListControls, Where
from kgrec_dpao.inference.explanation import Explanation
from kgrec_dpao.inference.histories import HistorySource
from kgrec_dpao.inference.ids import Ids
from kgrec_dpao.inference.pairs import PairSource, read_pairs
from kgrec_dpao.inference.recommender import Recommender
from kgrec_dpao.runs.display import run_html
from kgrec_dpao.runs.estimates import HELD_OUT_NOTICE, built_fingerprint, estimates_at, holds_out
from kgrec_dpao.runs.folders import RUN_FORMAT, SAVED_AT, is_unfinished
from kgrec_dpao.runs.record import RunRecord, checked_record, trained_part
from kgrec_dpao.scoring.base import Arrays, Scorer
from kgrec_dpao.scoring.fold_in import FoldIn
from kgrec_dpao.scoring.reranking import ReadsContent
from kgrec_dpao.scoring.stored import STORED_AS_WEIGHTS, load_scorer
from kgrec_dpao.storage import PathLike, read_arrays, write_arrays

if TYPE_CHECKING:  # loading a run must not import the readers of tables, which need Arrow
    from kgrec_dpao.data.tables import Encoding, TableSources
    from kgrec_dpao.features.vectors import VectorSource
    from kgrec_dpao.models.base import Model, TrainedModel
    from kgrec_dpao.reports.page import Page

logger = logging.getLogger(__name__)
_FOLD_IN = "fold_in.npz"


@dataclass(eq=False, repr=False)
class Run:
    """A trained model together with its graph, as ``train`` and ``load_run`` return it.

    A saved run needs nothing outside its folder. ``record`` is a dictionary of JSON values with the
    settings, the training history and the library versions.

    >>> import kgrec_dpao as kg
    >>> run = kg.train("demo", "ease")
    >>> run
    Run(ease on demo)
    >>> run.record["settings"]["l2"]
    250.0
    """

    ckg: CKG
    scorer: Scorer
    record: RunRecord
    # "depths" and any "layer_weights", with a row for each user and item, and the weights under
    # "backbone.", "agents." and "weight_heads."; empty for a closed-form model.
    _arrays: Arrays = field(default_factory=dict)
    # As read from the folder. A changed copy of the run does not inherit it, and derives its own.
    _fold_in: FoldIn | None = field(default=None, init=False)
    _own_class: type[Model] | None = None  # of a model from outside the package; never stored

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
        if not self._arrays:
            raise UsageError(
                f"{self.record['backbone']} is solved in closed form and has no torch module; its "
                "weights are in run.scorer."
            )
        return replace(self._recommender.stored).model.requires_grad_()

    def report(self, path: PathLike | None = None, force: bool = False) -> Page:
        """The page that ``kgrec report`` writes. It shows itself in a notebook.

        Given ``path``, it is also saved there as HTML. Replacing another file needs ``force``.

        >>> import kgrec_dpao as kg
        >>> page = kg.train("demo", "ease").report("ease.html")
        """
        from kgrec_dpao.reports.of_runs import run_page  # needs torch and Matplotlib

        page = run_page(self)
        if path is not None:
            page.write_html(Path(path), force)
        return page

    @property
    def held_out_notice(self) -> str | None:
        """A sentence for whoever serves this run's lists, if it has not learned all of its events.

        >>> import kgrec_dpao as kg
        >>> kg.train("demo", "pop", final=True).held_out_notice is None
        True
        """
        return HELD_OUT_NOTICE if holds_out(self.ckg) else None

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
        ks = cutoffs(k)
        if "estimates" in self.record:
            return estimates_at(self.record["estimates"], ks)
        valid, measured = held_out_part(self.ckg, "valid"), self.record["metrics"]
        parts = {"valid": valid, "test": self._test}
        counts = {name: part.counts() for name, part in parts.items()}
        if max_users is not None and _cutoff(max_users, "max_users") < len(self._test.users):
            logger.info("Scoring a sample of %d users.", max_users)
            parts = {name: part.sample(max_users) for name, part in parts.items()}
            for name, part in parts.items():
                counts[name]["evaluated_users"] = len(part.users)
        if self.record["refit"]:
            before = measured["valid"].items()
            results = {"valid": {m: x for m, x in before if cutoff_of(m) in ks}}
        else:
            results = {"valid": parts["valid"].evaluate(self.scorer, ks)}
        results["test"] = parts["test"].evaluate(self.scorer, ks)
        groups = self._groups(parts["test"], ks, max_users)
        return results | {"counts": counts} | ({"groups": groups} if groups else {})

    def _groups(self, test: HeldOut, ks: Sequence[int], max_users: int | None) -> dict[str, Any]:
        tasks = {name: (part, self.scorer) for name, part in repeats_and_new_items(test).items()}
        if (part := new_users(self.ckg)) and self._recommender.takes("users"):
            sample = part.sample(max_users or len(part.users))
            tasks["new_users"] = sample, self._recommender.inductive_scorer
        return {
            name: {"users": len(part.users)} | part.evaluate(scorer, ks)
            for name, (part, scorer) in tasks.items()
        }

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        history: HistorySource | None = None,
        only: ItemSelection | None = None,
        never: ItemSelection | None = None,
        where: Where | None = None,
        include_seen: bool | None = None,
        max_per: Caps | None = None,
        diversity: float = 0.0,
    ) -> pd.DataFrame:
        """Recommend the top ``k`` items to each of ``users``, by default to all users.

        The columns are user, item, rank and score, then label where items have titles. A user's
        training and validation items are left out, unless the graph has ``repeats``; test items
        are not. A disliked item is never listed.

        Args:
            history: A new user's items, or beside one user those of their current visit; or the
                items of many, as a mapping or a table of users and items.
                The column source then says "model" or "popular".
                A known user's past is merged with the items given. A list is oldest first, a
                user's mapping of items to numbers gives weights, and a table may have times.
            only: The items that may be listed; or each user's, as a mapping or a table.
            never: Items to exclude, in the same forms. A mapping's key None means every user.
            where: Attributes that an item must have, such as ``{"genre": ["Comedy", "Drama"]}``;
                or conditions, such as ``["price<20", "genre!=Horror"]``.
            include_seen: Whether a user's own items may be listed; by default, with ``repeats``.
            max_per: The most items that may share a value, such as ``{"brand": 2}``.
            diversity: From 0 to 1, how far to prefer items unlike those listed above them (MMR).

        >>> import kgrec_dpao as kg
        >>> run = kg.train("demo", "ease")
        >>> run.recommend("alice", k=3).columns.tolist()
        ['user', 'item', 'rank', 'score', 'label']
        >>> len(run.recommend(history=["amber-anchor"], k=3, where={"genre": "Horror"}))
        3
        """
        controls = ListControls(only, never, where, include_seen, max_per, diversity)
        parts = self._recommender.recommend(users, history, _cutoff(k), controls)
        return pd.concat(map(pd.DataFrame, parts), ignore_index=True)

    def iter_recommendations(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        history: HistorySource | None = None,
        only: ItemSelection | None = None,
        never: ItemSelection | None = None,
        where: Where | None = None,
        include_seen: bool | None = None,
        max_per: Caps | None = None,
        diversity: float = 0.0,
    ) -> Iterator[pd.DataFrame]:
        """Yield ``recommend``'s result as a series of tables, for results too large for memory.

        >>> import kgrec_dpao as kg
        >>> run = kg.train("demo", "ease")
        >>> sum(len(table) for table in run.iter_recommendations(k=5))
        3000
        """
        controls = ListControls(only, never, where, include_seen, max_per, diversity)
        return map(pd.DataFrame, self._recommender.recommend(users, history, _cutoff(k), controls))

    def similar(
        self,
        item: str,
        k: int = 10,
        *,
        user: str | None = None,
        only: ItemSelection | None = None,
        never: ItemSelection | None = None,
        where: Where | None = None,
        include_seen: bool | None = None,
        max_per: Caps | None = None,
        diversity: float = 0.0,
    ) -> pd.DataFrame:
        """List the ``k`` items that are most similar to ``item``.

        The columns are item, rank and score, then label where items have titles. The controls are
        those of ``recommend``. Name the ``user`` who sees the list to leave out their own items.

        >>> import kgrec_dpao as kg
        >>> run = kg.train("demo", "ease")
        >>> run.similar("amber-anchor", k=3)["rank"].tolist()
        [1, 2, 3]
        """
        controls = ListControls(only, never, where, include_seen, max_per, diversity)
        return pd.DataFrame(self._recommender.similar(item, _cutoff(k), controls, user))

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
        return pd.DataFrame(self._recommender.score(table["user"], table["item"]), table.index)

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
        return self._recommender.explain(user, item, _cutoff(k), history, name_users, verb)

    def embeddings(self) -> pd.DataFrame:
        """The users' and items' embeddings, whose dot products are the scores.

        The columns are type ("user" or "item"), id and vector.

        >>> import kgrec_dpao as kg
        >>> run = kg.train("demo", "kgin", epochs=1, depth=2)
        >>> run.embeddings()["type"].value_counts().to_dict()
        {'user': 600, 'item': 400}
        """
        return self._recommender.embeddings()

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
        from kgrec_dpao.graph.new_items import ItemTables, extended, read_new_items
        from kgrec_dpao.inference.new_items import with_new_items  # needs torch

        self._recommender.check_takes("items")
        tables = ItemTables(items, triples, links, item_attrs, item_vectors)
        new = read_new_items(self.ckg, tables, encoding)
        ckg, count = extended(self.ckg, new), self.record.get("added_items", 0) + len(new.ids)
        data = ckg.training_graph(with_validation=self.record["refit"])
        scorer, arrays = with_new_items(self.scorer, self._recommender.stored, data)
        if isinstance(scorer, ReadsContent):
            scorer = scorer.with_content(item_content(data))
        return Run(ckg, scorer, {**self.record, "added_items": count}, arrays, self._own_class)

    def update(
        self,
        interactions: TableSources | None = None,
        items: TableSources | None = None,
        triples: TableSources | None = None,
        links: TableSources | None = None,
        *,
        item_attrs: Mapping[str, str] | None = None,
        item_vectors: VectorSource | None = None,
        time_budget: float | None = None,
        seed: int = 0,
        threads: int | None = None,
        device: str = "cpu",
        **reading: Any,
    ) -> Run:
        """A copy of the run that has taken in new events, users and items, without training.

        The tables are read as the graph's own were, and what the run has already is skipped.

        Args:
            time_budget: Seconds in which to also train on from the old weights.
            reading: ``user_col``, ``date_order`` and the like, as in ``build_ckg``.

        >>> import pandas as pd
        >>> import kgrec_dpao as kg
        >>> run = kg.train("demo", "ease", final=True)
        >>> today = pd.DataFrame({"user": ["newcomer"], "item": ["amber-anchor"]})
        >>> len(run.update(today).recommend("newcomer", k=3))
        3
        """
        from kgrec_dpao.data.later import LaterOptions
        from kgrec_dpao.graph.new_items import ItemTables
        from kgrec_dpao.runs.update import updated_run  # needs torch

        tables = ItemTables(items, triples, links, item_attrs, item_vectors)
        options = LaterOptions(**reading)
        return updated_run(self, interactions, tables, options, time_budget, seed, threads, device)

    def forget(self, users: Ids) -> Run:
        """A copy of the run without these users' ids, events, triples and vectors.

        What the shared weights have learned from them stays until the model is trained again.

        >>> import kgrec_dpao as kg
        >>> "alice" in kg.train("demo", "ease").forget("alice").ckg.users
        False
        """
        from kgrec_dpao.runs.forget import run_without_users  # needs torch

        return run_without_users(self, users)

    def depths(self) -> pd.DataFrame:
        """The number of hops over which the model aggregates for each user and item.

        The columns are type, id and depth. Without DPAO, all depths are equal. Where DPAO weighs
        the layers, own_weight, hop_1_weight and so on follow; past a node's depth they are 0.

        >>> import kgrec_dpao as kg
        >>> run = kg.train("demo", "kgin", epochs=1, depth=2)
        >>> run.depths()["depth"].unique().tolist()
        [2]
        """
        if "depths" not in self._arrays or "depth" not in trained_part(self.record)["settings"]:
            raise UsageError(f"{self.record['backbone']} has no layers, and so no depths.")
        data = self.ckg.training_graph()
        users, items = list(self.ckg.users)[: data.n_users], list(self.ckg.items)[: data.n_items]
        types = ["user"] * len(users) + ["item"] * len(items)
        depths = self._arrays["depths"]
        table = pd.DataFrame({"type": types, "id": users + items, "depth": depths})
        for hop, weights in enumerate(self._arrays.get("layer_weights", np.empty((0, 0))).T):
            table[f"hop_{hop}_weight" if hop else "own_weight"] = weights * (hop <= depths)
        return table

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write the run to the folder ``path``. Replacing another run there needs ``force``.

        >>> import kgrec_dpao as kg
        >>> run = kg.train("demo", "ease")
        >>> run.save("runs/saved")
        >>> run.save("runs/saved", force=True)
        """
        manifest = {"fingerprint": self.ckg.fingerprint, "scorer": self.scorer.kind, **self.record}
        with RUN_FORMAT.writing(Path(path), manifest, force) as folder:
            self.ckg.save(folder / "graph")
            write_arrays(folder / "scorer.npz", self.scorer.to_arrays())
            write_arrays(folder / "model.npz", self._arrays)
            if fold_in := self._recommender.fold_in:
                write_arrays(folder / _FOLD_IN, fold_in.to_arrays())

    @cached_property
    def _test(self) -> HeldOut:
        return held_out_part(self.ckg, "test")

    @cached_property
    def _recommender(self) -> Recommender:
        record = self.record
        model = trained_part(record), self._arrays, record["refit"]
        return Recommender(
            record["backbone"],
            self.ckg,
            self.scorer,
            *model,
            self._test,
            self._fold_in,
            self._own_class,
        )


def recommender_of(run: Run) -> Recommender:
    """For the package's own commands and server, which need no DataFrames."""
    return run._recommender


def load_run(path: PathLike, device: str = "cpu", backbone: str | type[Model] | None = None) -> Run:
    """Load a run from its folder.

    ``device`` matters only for models that score pair by pair; all others rank on the CPU.

    Loading imports nothing that the run names. For a model from outside the package, ``backbone``
    supplies its class, which ``model`` and new users need.

    >>> import kgrec_dpao as kg
    >>> kg.train("demo", "pop").save("runs/popular")
    >>> kg.load_run("runs/popular")
    Run(pop on demo)
    """
    folder = Path(path)
    if device != "cpu":
        from kgrec_dpao.machine import find_device  # needs torch

        find_device(device)
    if is_unfinished(folder) and not RUN_FORMAT.holds(folder):
        command = shlex.join(["kgrec", "train", "--resume", str(folder)])
        raise DataError(f"The run at {folder} is unfinished; run: {command}")
    with RUN_FORMAT.reading(folder) as manifest:
        ckg = read_ckg(folder / "graph")
        if ckg.fingerprint != manifest["fingerprint"]:
            raise DataError(f"{folder / 'graph'} is not the graph that this run was trained on.")
        own_keys = ("format", "format_version", "fingerprint", "scorer", SAVED_AT)
        record = checked_record({key: manifest[key] for key in manifest if key not in own_keys})
        data = ckg.training_graph(with_validation=record["refit"])
        arrays = read_arrays(folder / "model.npz")
        own_class = None
        if backbone is not None:
            from kgrec_dpao.models.lookup import class_for  # needs torch

            own_class = class_for(record["backbone"], backbone)
        if manifest["scorer"] == STORED_AS_WEIGHTS:
            with needing_packages(f"A run of {record['backbone']}"):
                from kgrec_dpao.inference.stored_model import StoredModel

            scorer = StoredModel(trained_part(record), arrays, data, device, own_class).scorer()
        else:
            stored = read_arrays(folder / "scorer.npz")
            scorer = load_scorer(manifest["scorer"], stored, data.histories)
        run = Run(ckg, scorer, record, arrays, own_class)
        if _FOLD_IN in RUN_FORMAT.own_names(folder):
            run._fold_in = FoldIn.from_arrays(read_arrays(folder / _FOLD_IN))
    expected = None, ckg.fingerprint, built_fingerprint(record, ckg)
    if ckg.name and stored_fingerprint(ckg.name) not in expected:
        logger.warning(
            "The graph %r has changed since this run was trained: their fingerprints do not "
            "match. The run uses its own copy; train again to use the new one.",
            ckg.name,
        )
    return run


def cutoffs(k: int | Iterable[int], name: str = "k") -> list[int]:
    """One list length or several, checked and in ascending order."""
    return sorted({_cutoff(value, name) for value in (k if isinstance(k, Iterable) else [k])})


def _cutoff(k: object, name: str = "k") -> int:
    if not isinstance(k, Integral) or int(k) < 1:
        raise UsageError(f"{name} must be a whole number from 1 up, not {k!r}.")
    return int(k)
