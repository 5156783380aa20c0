"""What a study returns in Python."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from kgrec_dpao.errors import UsageError
from kgrec_dpao.graph.forgotten import note_place
from kgrec_dpao.notebook import card
from kgrec_dpao.reports.page import Page
from kgrec_dpao.reports.tables import Row
from kgrec_dpao.reports.verdicts import Verdict
from kgrec_dpao.storage import PathLike
from kgrec_dpao.studies.pages import study_page

_BEYOND_ACCURACY = ("coverage", "novelty", "popularity_bias")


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
        """Every table of figures by name, unrounded, and the main one first."""
        rows_of = {"tune": _tune, "compare": _compare, "kg-test": _kg_test, "depth-study": _depths}
        tables = rows_of[self.results["study"]](self.results)
        return {name: pd.DataFrame(rows) for name, rows in tables.items() if rows}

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
            note_place(self.results["dataset"], Path(path))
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


def _tune(results: Row) -> dict[str, list[Row]]:
    trials: list[Row] = [
        {"trial": trial["number"], "valid": trial.get("score")}
        | _picked(trial, "state", "seconds", "error")
        | trial.get("settings", {})
        for trial in results["trials"]
    ]
    return {"trials": trials}


def _compare(results: Row) -> dict[str, list[Row]]:
    metric, models = results["metric"], results["models"]
    return {
        "models": [
            {"model": row["name"]}
            | _scores(row, metric)
            | {"against_chosen": row.get("to_chosen", {}).get("outcome")}
            | _picked(row, "seconds", "peak_mb", "trials", "settings", "error")
            for row in models
        ],
        "metrics": [
            {"model": row["name"]} | row["test"] | _picked(row, *_BEYOND_ACCURACY)
            for row in models
            if row["test"]
        ],
        "repeats": [
            {"model": row["name"]} | {group["kind"]: group["score"] for group in row["by_novelty"]}
            for row in models
            if row.get("by_novelty")
        ],
        "pairs": [_picked(pair, "a", "b") | _gap(pair) for pair in results["pairs"]],
        "windows": [
            {"test_from": pd.Timestamp(window["test_from"]), "model": name, metric: score}
            for window in results.get("windows", ())
            for name, score in window["scores"].items()
        ],
    }


def _kg_test(results: Row) -> dict[str, list[Row]]:
    slices = results["slices"]
    return {
        "slices": [
            _picked(row, "items", "users", "real", "none", "shuffled", "outcome", "answer")
            for row in slices
        ],
        "gains": [
            {"items": row["items"], "control": control} | _gap(gap)
            for row in slices
            for control, gap in row["gain_over"].items()
        ],
        "relations": [
            {"relation": row["name"], "triples": row["triples"]} | _gap(row["gain"])
            for row in results["relations"]
        ],
    }


def _depths(results: Row) -> dict[str, list[Row]]:
    metric, arms = results["metric"], results["arms"]
    return {
        "arms": [
            {"arm": row["name"]} | _scores(row, metric) | _picked(row, "seconds") for row in arms
        ],
        "gains": [
            {"control": row["name"]} | _gap(row["dpao_ahead_by"])
            for row in arms
            if "dpao_ahead_by" in row
        ],
    }


def _scores(row: Row, metric: str) -> dict[str, Any]:
    return {metric: row.get("score")} | {key: row.get(key) for key in ("margin", "valid", "seeds")}


def _gap(gap: Row) -> dict[str, Any]:
    return {"difference": gap["mean"]} | _picked(gap, "margin", "relative", "p", "outcome")


def _picked(row: Row, *keys: str) -> dict[str, Any]:
    return {key: row[key] for key in keys if key in row}
