"""A study's results as DataFrames of numbers."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

Row = Mapping[str, Any]
_BEYOND_ACCURACY = ("coverage", "novelty", "popularity_bias")


def frames(results: Row) -> dict[str, pd.DataFrame]:
    """By name, the main one first. A table without rows is left out."""
    rows_of = {"tune": _tune, "compare": _compare, "kg-test": _kg_test, "depth-study": _depths}
    tables = rows_of[results["study"]](results)
    return {name: pd.DataFrame(rows) for name, rows in tables.items() if rows}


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
