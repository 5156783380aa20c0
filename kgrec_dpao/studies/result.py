"""What a study returns in Python."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from kgrec_dpao.errors import UsageError
from kgrec_dpao.notebook import card
from kgrec_dpao.reports.page import Page
from kgrec_dpao.reports.verdicts import Verdict
from kgrec_dpao.storage import PathLike
from kgrec_dpao.studies.frames import frames
from kgrec_dpao.studies.pages import study_page


@dataclass(frozen=True, eq=False, repr=False)
class StudyResult:
    """The figures and the verdict of ``tune``, ``compare``, ``kg_test`` or ``depth_study``.

    Attributes:
        results: All that the study found, as its command's ``--json`` prints it.
        folder: Where it is kept, if it was given ``out``.

    >>> import kgrec_dpao as kg
    >>> result = kg.compare("demo", ["pop", "itemknn"], trials=1)
    >>> "itemknn" in result.verdict.decision
    True
    >>> list(result.tables)
    ['models', 'metrics', 'pairs']
    """

    results: dict[str, Any]
    folder: Path | None = None

    @property
    def verdict(self) -> Verdict:
        """It prints as sentences, and has the short answer for programs as ``answer``."""
        return Verdict.of(self.results)

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table of figures by name, unrounded."""
        return frames(self.results)

    @property
    def table(self) -> pd.DataFrame:
        """The main table, with a row for each trial, model, kind of items or arm."""
        return next(iter(self.tables.values()))

    @property
    def settings(self) -> dict[str, Any]:
        """What ``train`` takes to repeat the best trial, or the model that was chosen."""
        if "settings" not in self.results:
            raise UsageError("This study chose no settings; only tune and compare do.")
        return dict(self.results["settings"])

    def report(self, path: PathLike | None = None, force: bool = False) -> Page:
        """The study's page, which shows itself in a notebook. Given ``path``, it is also saved."""
        page = study_page(self.results)
        if path is not None:
            page.write_html(Path(path), force)
        return page

    def __repr__(self) -> str:
        table = self._shown.to_string(index=False, na_rep="", float_format="{:.4g}".format)
        return f"{table}\n\n{self.verdict}"

    def _repr_html_(self) -> str:
        decision, *others = self.verdict.lines
        return card(decision, others, self._shown)

    @property
    def _shown(self) -> pd.DataFrame:
        return self.table.drop(columns="settings", errors="ignore")  # too wide to read
