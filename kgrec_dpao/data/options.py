"""The options of a build. Each is a keyword of ``build_ckg`` and a flag of ``build-ckg``."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data.io.spec import TABLE_FLAGS
from kgrec_dpao.data.tables import Encoding, TableSource, TableSources
from kgrec_dpao.errors import UsageError, unknown_name
from kgrec_dpao.storage import PathLike

Column: TypeAlias = str | int | None  # a name, or a position from 1
EventNames: TypeAlias = Iterable[str] | str | None


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How a log is read, in a build and in an update. What is left out is guessed."""

    user_col: Column = None
    item_col: Column = None
    rating_col: Column = None
    time_col: Column = None
    event_col: Column = None
    weight_col: Column = None
    basket_col: Column = None
    value_col: Column = None
    guest_id: str | int | None = None
    join: TableSources | None = None
    join_on: Mapping[str, str] | None = None
    date_order: str | None = None
    encoding: Encoding = "utf-8"
    skip_bad_rows: bool = False
    spec: PathLike | None = None

    @classmethod
    def of(cls, **keywords: Any) -> Self:
        """The options, with a suggestion for a keyword that is mistyped."""
        known = [field.name for field in fields(cls)]
        for keyword in keywords.keys() - known:
            raise UsageError(unknown_name("option", keyword, known))
        return cls(**keywords)

    @property
    def columns(self) -> dict[str, Column]:
        """The ``*_col`` options, by role."""
        return self._ending_in("_col")

    def refuse_beside_spec(self, *others: str) -> None:
        """A spec leaves nothing for the options that guide a guess."""
        guides = (*(f"{role}_col" for role in self.columns), "guest_id", "join_on", "date_order")
        for name in (*guides, "encoding", *others):
            if getattr(self, name) not in (None, {}, getattr(type(self), name)):
                raise UsageError(
                    f"{option('spec')} says how the tables are read; edit it, and leave out "
                    f"{option(name)}."
                )

    def _ending_in(self, suffix: str) -> dict[str, Any]:
        options = vars(self).items()
        return {key.removesuffix(suffix): value for key, value in options if key.endswith(suffix)}


@dataclass(frozen=True, kw_only=True)
class BuildOptions(TableOptions):
    """Every keyword of ``build_ckg``. ``kgrec build-ckg --help`` says what each does.

    >>> BuildOptions(user_col="email").columns["user"]
    'email'
    """

    interactions: TableSources | None = None
    valid: TableSources | None = None
    test: TableSources | None = None
    items: TableSources | None = None
    users: TableSources | None = None
    triples: TableSources | None = None
    links: TableSources | None = None
    source: PathLike | None = None

    item_sep: str | None = None
    item_attrs: Mapping[str, str] | None = None
    user_attrs: Mapping[str, str] | None = None
    text_encoder: str | None = None
    device: str = "cpu"
    titles_as_text: bool | None = None
    item_vectors: TableSource | np.ndarray | Mapping[Any, Any] | pd.Series | None = None

    target_events: EventNames = None
    evidence_events: EventNames = None
    negative_events: EventNames = None
    ignored_events: EventNames = None
    min_rating: float | None = None
    repeats: bool = False

    core: int | None = None
    split: str | None = None
    valid_from: object = None
    test_from: object = None
    seed: int = 0

    name: str | None = None
    save_spec: PathLike | None = None
    force: bool = False

    @property
    def tables(self) -> dict[str, TableSources]:
        """The tables that are given, by keyword."""
        flags = (*TABLE_FLAGS, "join")
        return {flag: table for flag in flags if (table := getattr(self, flag)) is not None}

    @property
    def kinds(self) -> dict[str, Mapping[str, str] | None]:
        """The kinds of the attributes of an "item" and of a "user"."""
        return self._ending_in("_attrs")

    @property
    def named_events(self) -> dict[str, EventNames]:
        """The event types that were given a role, by role."""
        return self._ending_in("_events")
