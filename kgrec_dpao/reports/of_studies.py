"""A page for each kind of study, from its results alone."""

from collections.abc import Mapping
from typing import Any

from kgrec_dpao.reports import figures
from kgrec_dpao.reports.page import Page, Picture, Table
from kgrec_dpao.reports.tables import (
    NOISE,
    breakdown_tables,
    gap_cells,
    number,
    sample_table,
    settings_text,
    with_margin,
)

Results = Mapping[str, Any]


def study_page(results: Results) -> Page:
    title, parts = {
        "tune": ("Tuning", _tuning),
        "compare": ("Comparison", _comparison),
        "depth-study": ("Depth study", _depth_study),
        "kg-test": ("Does the graph help?", _graph_study),
    }[results["study"]]
    subject = [results.get("backbone"), results["dataset"]]
    return Page(" · ".join(filter(None, [title, *subject])), results["verdict"], parts(results))


def _tuning(results: Results) -> list[Table | Picture]:
    trials, metric = sorted(results["trials"], key=lambda t: -t.get("score", -1)), results["metric"]
    rows = [
        [
            *(str(trial["number"]), number(trial.get("score")), trial["state"]),
            number(trial["seconds"], ".1f"),
            trial.get("error") or settings_text(trial["settings"]) or "the defaults",
        ]
        for trial in trials
    ]
    return [
        Table("Trials", ["Trial", f"Validation {metric}", "State", "Seconds", "Settings"], rows)
    ]


def _comparison(results: Results) -> list[Table | Picture]:
    metric, models = results["metric"], results["models"]
    ended = [row for row in models if "error" not in row]
    recall = "recall@" + metric.partition("@")[2]
    header = ["Model", metric, recall, "To the best", "%", "p", "Seconds", "Peak MB"]
    rows = [
        [
            *(row["name"], with_margin(row["score"], row["margin"]), number(row["test"][recall])),
            *gap_cells(row.get("to_best")),
            *(number(row["seconds"], ".1f"), number(row["peak_mb"], ",.0f")),
        ]
        for row in ended
    ]
    rows += [[r["name"], f"Failed: {r['error']}", *[""] * 6] for r in models if "error" in r]
    if metric == recall:
        header, *rows = ([*row[:2], *row[3:]] for row in (header, *rows))
    parts: list[Table | Picture] = [Table("Leaderboard", header, rows, NOISE)]
    if not ended:
        return parts
    if windows := results.get("windows"):
        starts = [window["test_from"].replace("T", " ") for window in windows]
        cells = [[r["name"], *(number(w["scores"].get(r["name"])) for w in windows)] for r in ended]
        note = f"{metric} in the test part from each moment. Each window is tuned by itself."
        parts.insert(1, Table("Rolling windows", ["Model", *starts], cells, note))
    parts.append(figures.accuracy_against_cost(ended, metric))
    if curves := {row["name"]: row["curve"] for row in ended if row["curve"]}:
        parts.append(figures.learning_curves(curves, metric))
    tuning = [
        [r["name"], str(r["trials"]), f"{r['tuning_seconds']:.0f}", settings_text(r["settings"])]
        for r in ended
    ]
    note = "Chosen on validation. No settings means that the defaults won."
    parts += [*breakdown_tables(ended, metric)]
    parts.append(Table("Tuning", ["Model", "Trials", "Seconds", "Settings"], tuning, note))
    if with_dpao := next((row for row in ended if "depths" in row), None):
        parts += figures.dpao_pictures(with_dpao, metric)
    return [*parts, sample_table(ended[0]["sample"], ended[0]["name"])]


def _depth_study(results: Results) -> list[Table | Picture]:
    metric, arms = results["metric"], {row["name"]: row for row in results["arms"]}
    fixed, dpao = arms[results["best_fixed"]], arms["dpao"]
    scores = [
        [
            *(name, number(row["score"]), number(row["deviation"])),
            *gap_cells(row.get("dpao_ahead_by")),
        ]
        for name, row in arms.items()
    ]
    costs = [
        [
            *(name, number(row.get("valid")), number(row["seconds"], ".1f")),
            *(number(row.get("policy_seconds"), ".1f"), number(row.get("sampled_edges"), ",.0f")),
            row["about"],
        ]
        for name, row in arms.items()
    ]
    return [
        Table("Arms", ["Arm", metric, "SD of seeds", "DPAO ahead by", "%", "p"], scores, NOISE),
        Table(
            "Costs",
            ["Arm", "Validation", "Seconds", "Of those, the policy", "Sampled edges", "What it is"],
            costs,
            "Edges are those in the blocks of 256 pairs, with ten neighbours per node and hop.",
        ),
        figures.by_activity([fixed, dpao], metric),
        *figures.dpao_pictures(dpao, metric),
        figures.learning_curves({row["name"]: row["curve"] for row in (fixed, dpao)}, metric),
    ]


def _graph_study(results: Results) -> list[Table | Picture]:
    rows = [
        [
            *(row["items"], f"{row['users']:,}"),
            *(number(row[graph]) for graph in ("real", "none", "shuffled")),
            row["answer"],
        ]
        for row in results["slices"]
    ]
    header = ["Items", "Users", "Real graph", "No graph", "Shuffled", "Answer"]
    note = (
        f"Test {results['metric']}. Rare items are the least popular, with a quarter of the "
        "interactions; cold ones have none. Each kind is ranked among itself."
    )
    parts: list[Table | Picture] = [Table("With and without the graph", header, rows, note)]
    if results["relations"]:
        rows = [
            [r["name"], f"{r['triples']:,}", *gap_cells(r["gain"])] for r in results["relations"]
        ]
        header = ["Relation", "Triples", "Gain over leaving it out", "%", "p"]
        parts.append(Table("Relation by relation", header, rows, NOISE))
    return parts
