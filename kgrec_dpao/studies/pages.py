"""A page for each kind of study, from its results alone."""

from collections.abc import Sequence
from dataclasses import replace

from kgrec_dpao.reports import figures
from kgrec_dpao.reports.depth_figures import dpao_parts
from kgrec_dpao.reports.page import Page, Part, Table
from kgrec_dpao.reports.tables import (
    GAP_COLUMNS,
    Row,
    breakdown_tables,
    gap_cells,
    how_to_read,
    number,
    sample_table,
)
from kgrec_dpao.reports.verdicts import settings_text, value_text
from kgrec_dpao.studies.depth_page import depth_study_parts

Results = Row
_GRAPH_OUTCOMES = {"better": "helps", "worse": "better without it"}


def study_page(results: Results) -> Page:
    title, parts = {
        "tune": ("Tuning", _tuning),
        "compare": ("Comparison", _comparison),
        "depth-study": ("Depth study", depth_study_parts),
        "kg-test": ("Does the graph help?", _graph_study),
    }[results["study"]]
    heading = " · ".join(filter(None, [title, results.get("backbone"), results["dataset"]]))
    shown = [*parts(results), *_fixed_settings(results)]
    return Page(heading, results["verdict"], shown, results["metric"])


def _fixed_settings(results: Results) -> list[Table]:
    owners = results.get("models", [{**results, "name": results.get("backbone")}])
    cells = [
        [row["name"], f"{key}={value_text(value) if isinstance(value, bool) else value}"]
        for row in owners
        for key, value in row.get("fixed", {}).items()
    ]
    caption = "These were given, and held in every training of that model."
    return [Table("Fixed settings", ["Model", "Setting"], cells, caption)] if cells else []


def _tuning(results: Results) -> list[Part]:
    metric, defaults = results["metric"], results.get("defaults", {})
    rows = [
        [
            *(str(trial["number"]), number(trial.get("score")), trial["state"]),
            number(trial["seconds"], ".1f"),
            trial.get("error") or settings_text(defaults | trial["settings"]) or "the defaults",
        ]
        for trial in sorted(results["trials"], key=lambda trial: -trial.get("score", -1))
    ]
    header = ["Trial", f"Validation {metric}", "State", "Seconds", "Settings"]
    caption = "The best come first. Settings on which the top trials disagree matter little."
    parts: list[Part] = [Table("Trials", header, rows, caption)]
    if defaults:
        best = defaults | results["best"]["settings"]
        cells = [
            [key, *(value_text("unset" if x is None else x) for x in (value, defaults.get(key)))]
            for key, value in best.items()
        ]
        caption = "The values of the best trial, beside those that the search started from."
        parts.append(Table("Best settings", ["Setting", "Best", "Default"], cells, caption))
    return [*parts, figures.tuning_progress(results["trials"], metric)]


def _comparison(results: Results) -> list[Part]:
    metric, chosen = results["metric"], results.get("answer")
    ended = [row for row in results["models"] if "error" not in row]
    if chosen:
        ended.sort(key=lambda row: (row["name"] != chosen, -row.get("valid", -1)))
    failed = [[row["name"], row["error"]] for row in results["models"] if "error" in row]
    parts: list[Part] = [_leaderboard(ended, metric, chosen)] if ended else []
    if ended and "windows" in results:
        parts.append(_rolling_windows(results["windows"], ended, metric))
    if failed:
        caption = "These are left out of the verdict."
        parts.append(Table("Models that failed", ["Model", "Why"], failed, caption))
    if not ended:
        return parts
    parts += [figures.accuracy_against_cost(ended, metric, chosen), sample_table(ended[0])]
    curves = [
        row | {"name": f"{row['name']}'s graph model"} if row.get("tunes_itself") else row
        for row in ended
    ]
    parts += [*breakdown_tables(ended, metric), *figures.learning_curves(curves, metric)]
    for row in (row for row in ended if "depths" in row):
        parts += [replace(p, title=f"{p.title} of {row['name']}") for p in dpao_parts(row, metric)]
    return [*parts, _other_metrics(ended, metric), _tuned_settings(ended)]


def _leaderboard(rows: Sequence[Row], metric: str, chosen: str | None) -> Table:
    first = rows[0]["name"]
    key = "to_chosen" if chosen else "to_best"  # an earlier release chose none
    header = ["Model", f"Against {first}", f"Test {metric}", "Validation", *GAP_COLUMNS, "Seconds"]
    cells = []
    for row in rows:
        outcome, *gap = gap_cells(row.get(key))
        scores = number(row["score"]), number(row.get("valid"))
        outcome = outcome or ("chosen" if chosen else "")
        cells.append([row["name"], outcome, *scores, *gap, number(row["seconds"], ".1f")])
    caption = f"{first} has the highest test score, and each other model is tested against it."
    if chosen:
        caption = (
            f"{first} was chosen on validation, and each other model is then tested against it on "
            f"the test part. {how_to_read([row.get(key) for row in rows])}"
        )
    return Table("Leaderboard", header, cells, caption)


def _rolling_windows(windows: Sequence[Row], rows: Sequence[Row], metric: str) -> Table:
    starts = [window["test_from"].replace("T", " ").removesuffix(" 00:00:00") for window in windows]

    def cell(name: str, window: Row) -> str:
        return number(window["scores"].get(name)) + " (chosen)" * (window.get("chosen") == name)

    cells = [[row["name"], *(cell(row["name"], window) for window in windows)] for row in rows]
    caption = (
        f"Test {metric} in the window that starts at each moment. Each window is tuned by itself. "
        "A model that leads in all of them is a safer choice than one that leads in the last."
    )
    return Table("Rolling windows", ["Model", *starts], cells, caption)


def _other_metrics(rows: Sequence[Row], metric: str) -> Table:
    names = [name for name in rows[0]["test"] if name.partition("@")[2] == metric.partition("@")[2]]
    cells = [[row["name"], *(number(row["test"][name]) for name in names)] for row in rows]
    caption = f"Means over users and seeds. Higher is better. Only {metric} enters the verdict."
    return Table("Test metrics", ["Model", *names], cells, caption)


def _tuned_settings(rows: Sequence[Row]) -> Table:
    cells = [
        [
            *(row["name"], str(row["trials"]), f"{row['tuning_seconds']:.0f}"),
            number(row["peak_mb"], ",.0f"),
            settings_text(row.get("defaults", {}) | row["settings"])
            or ("tunes itself" if row.get("tunes_itself") else "the defaults"),
        ]
        for row in rows
    ]
    caption = "The best settings on validation. A model with few trials may have more to give."
    header = ["Model", "Trials", "Tuning seconds", "Peak MB", "Settings"]
    return Table("Tuning", header, cells, caption)


def _graph_study(results: Results) -> list[Part]:
    slices, metric = results["slices"], results["metric"]
    rows = [
        [
            *(row["items"], _graph_outcome(row), f"{row['users']:,}"),
            *(number(row[graph]) for graph in ("real", "none", "shuffled")),
        ]
        for row in slices
    ]
    header = ["Items", "Answer", "Users", "Real graph", "No graph", "Shuffled"]
    caption = (
        f"Test {metric}. The graph helps only if it beats both no graph and a shuffled one, which "
        "has as many edges and no meaning. Rare items are the least popular, with a quarter of the "
        "interactions; cold ones have none. Each kind is ranked among itself."
    )
    gains = {
        f"{row['items']}, over {name}": row["gain_over"][graph]
        for row in slices
        for graph, name in (("none", "no graph"), ("shuffled", "shuffled"))
    }
    tests = [[name, *gap_cells(gap)] for name, gap in gains.items()]
    about = f"The real graph against each control. {how_to_read(list(gains.values()))}"
    both = "The graph helps a kind of items where both of its bars lie to the right of 0."
    parts: list[Part] = [
        Table("With and without the graph", header, rows, caption),
        *figures.relative_gaps(gains, "What the graph gains", f"Gain in test {metric}", both),
        Table("The tests", ["Items", "Result", *GAP_COLUMNS], tests, about),
    ]
    if relations := results["relations"]:
        rows = [[row["name"], f"{row['triples']:,}", *gap_cells(row["gain"])] for row in relations]
        header = ["Relation", "Triples", "Result", *GAP_COLUMNS]
        caption = "The whole graph against the graph without one relation, on all items."
        parts.append(Table("Relation by relation", header, rows, caption))
    return parts


def _graph_outcome(row: Row) -> str:
    if "outcome" not in row or row["answer"] == "hurts":
        return row["answer"]
    return _GRAPH_OUTCOMES.get(row["outcome"]) or row["outcome"]
