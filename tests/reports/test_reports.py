import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import kgrec_dpao as kg
from kgrec_dpao.evaluation.metrics import METRICS
from kgrec_dpao.evaluation.significance import paired_test
from kgrec_dpao.reports.depth_figures import dpao_parts, hop_weights
from kgrec_dpao.reports.figures import learning_curves
from kgrec_dpao.reports.page import Page, Table
from kgrec_dpao.reports.tables import gap_cells
from kgrec_dpao.reports.verdicts import finding
from kgrec_dpao.studies.depth_frontier import frontier_parts, undominated
from kgrec_dpao.studies.pages import study_page
from kgrec_dpao.testing.contracts import QUICK_DPAO
from kgrec_dpao.testing.graphs import two_tastes
from tests.reports.checks import assert_legible, assert_readable_in
from tests.support import drifting_log, with_markup

pytestmark = pytest.mark.slow
STORED = Path(__file__).parents[1] / "runs" / "stored"


@pytest.fixture
def shown(open_page):
    """Check a report, and return it as a browser shows it, with the titles of its parts."""

    def show(report):
        assert_legible(report)
        report.write_html(Path("shown.html"), force=True)
        page = open_page(Path("shown.html"))
        return page, assert_readable_in(page)

    return show


def test_a_runs_report_has_the_papers_figures_and_keeps_names_as_text(shown):
    run = kg.train(with_markup(), "kgin", dpao=True, epochs=2, **QUICK_DPAO)
    page, titles = shown(run.report())
    figures = "Depth heat map", "Depth distribution", "Accuracy by sparsity group", "Reward curves"
    assert set(figures) < set(titles)
    assert "<img src=x" in page.inner_text("body")
    assert "of 2 and stopped at the limit of epochs" in page.inner_text("#verdict")
    assert {f"{metric}@20" for metric in METRICS} < set(page.locator("dt").all_inner_texts())


def test_a_comparisons_report_holds_many_models_and_windows(answer, shown):
    with_markup().save("graph")
    flags = "--models", "pop,ease,lightgcn+dpao", "--trials", 1, "--seeds", 2, "--time-budget", 1
    results = answer("compare", "--dataset", "graph", *flags, "--out", "study")
    rows = {row["name"]: row for row in results["models"]}
    assert len(rows["lightgcn+dpao"]["by_seed"]) == 2
    plain = {key: value for key, value in rows["lightgcn+dpao"].items() if key != "depths"}
    results["models"] += [
        (plain if n < 3 else rows["ease"]) | {"name": f"a_package.models:Model{n}"}
        for n in range(12)
    ]
    results["windows"] = [
        {"test_from": f"2024-{month:02}-01T09:30:00", "scores": dict.fromkeys(rows, 0.1)}
        for month in range(1, 13)
    ]
    page, titles = shown(study_page(results))
    assert titles[:3] == ["Leaderboard", "Rolling windows", "Accuracy against cost"]
    assert {"Depth distribution of lightgcn+dpao", "Sample recommendations"} < set(titles)
    assert "l2=250" in page.inner_text("body")


def test_an_auto_runs_report_names_its_parts(shown):
    run = kg.load_run(STORED / "format-3-auto")
    page, titles = shown(run.report())
    assert titles[0] == "Parts"
    for part in ("closed_form", "graph"):
        assert run.record["parts"][part]["backbone"] in page.inner_text("#verdict")
    assert "second stage" in page.inner_text("table")


def test_an_earlier_releases_study_says_that_it_is_one(answer, open_page):
    found = answer("report", STORED / "study-1", "--out", "old.html")
    assert "An earlier release wrote this verdict" in found["verdict"][-1]
    assert assert_readable_in(open_page(Path("old.html")))[0] == "Leaderboard"


def test_an_earlier_releases_claim_from_one_seed_is_withdrawn(answer):
    results = json.loads((STORED / "study-1" / "results.json").read_text())
    sure = "Sure at 95%: it beats every other model."
    caveat = "With one seed, the intervals leave out how much one training differs from the next."
    results |= {"verdict_version": 2, "verdict": ["Ship itemknn.", f"{sure} {caveat}"]}
    shutil.copytree(STORED / "study-1", "study")
    Path("study/results.json").write_text(json.dumps(results))
    assert answer("report", "study", "--out", "old.html", "--tables", "tables")["verdict"][0] == (
        "There are too few seeds to tell."
    )
    assert "Sure at" not in Path("old.html").read_text()
    assert "worse" not in Path("tables/leaderboard.csv").read_text()


@pytest.mark.parametrize(
    ("name", "has_depths"), [("pop", False), ("nfm", False), ("kgcn", True), ("kgat", True)]
)
def test_any_run_has_a_report(answer, name, has_depths):
    kg.train(two_tastes(), name, epochs=1, **{"depth": 2} if has_depths else {}).save("run")
    assert "popular items" in answer("report", "run", "--tables", "tables")["verdict"][0]
    assert ("Depth heat map" in Path("run/report.html").read_text()) == has_depths
    assert Path("tables/leaderboard.tex").exists()


def test_a_final_runs_report_gives_its_estimate_and_its_lists():
    expected = kg.train(two_tastes(), "ease").evaluate()["test"]["ndcg@20"]
    page = kg.train(two_tastes(), "ease", final=True).report()
    assert f"{expected:.4f} before it learned its held-out events" in page.verdict[0]
    assert "The best simple rule, popular items, had" in page.verdict[1]
    assert len(page.tables[0].rows) == 3
    assert "Held out" not in page.tables[0].header


@pytest.mark.parametrize("final", [False, True])
def test_a_runs_report_has_the_simple_rules_and_settings_that_train_takes(final):
    ckg = kg.build_ckg(drifting_log())
    page = kg.train(ckg, "ease", final=final).report()
    cells = {cell for table in page.tables for row in table.rows for cell in row}
    for rule in ("pop", "trending"):
        assert f"{kg.train(ckg, rule).evaluate()['test']['ndcg@20']:.4f}" in cells
    settings = dict(page.tables[-1].rows)
    assert kg.train(ckg, "ease", **settings).record["backbone"] == "ease"


def test_a_run_is_drawn_beside_the_best_rule_and_not_the_first():
    page = kg.train(kg.build_ckg(drifting_log(), repeats=True), "ease").report()
    best = max(page.tables[0].rows[1:], key=lambda row: row[1])[0]
    [picture] = (part for part in page.parts if part.title == "Accuracy by sparsity group")
    assert picture.figure.legends[0].get_texts()[1].get_text() == best != "popular items"
    assert page.verdict[0].endswith(f"{best}.")


def test_an_interval_wider_than_the_scores_is_not_shown():
    scores = np.random.default_rng(0).random((2, 100)) * [[0.1], [0.9]]
    wide, narrow = (paired_test(scores, other) for other in (scores[::-1], scores * 0.99))
    assert wide.margin > 1
    assert "±" not in finding(wide) + "".join(gap_cells(wide.record()))
    assert "±" in finding(narrow)
    assert "±" in gap_cells(narrow.record())[1]


def test_each_seeds_curve_marks_its_kept_epoch_and_why_it_stopped():
    fits = [
        {"curve": [[1, 0.1], [2, 0.3], [3, 0.2]], "best_epoch": 2, "stopped_by": "patience"},
        {"curve": [[1, 0.4]], "best_epoch": 1, "stopped_by": "time budget"},
    ]
    [picture] = learning_curves([fits[0] | {"name": "m", "seeds": 2, "by_seed": fits}], "ndcg@20")
    [panel] = picture.figure.axes
    dots = [line.get_xydata().tolist() for line in panel.lines if line.get_marker() == "o"]
    assert dots == [[[2, 0.3]], [[1, 0.4]]]
    assert all(words in panel.get_title() for words in ("1–2", "no more gain", "out of time"))
    [of_a_release] = learning_curves([fits[0] | {"name": "m", "seeds": 2}], "ndcg@20")
    assert "Only the first of 2 seeds" in of_a_release.caption


def test_depths_are_means_over_seeds_and_a_check_cut_short_is_no_heat_map():
    def fit(at_one, pairs):
        depths = {side: {"1": at_one, "2": 10 - at_one} for side in ("user", "item")}
        scores = [{"user": user, "item": item, "score": at_one} for user, item in pairs]
        return {"depths": depths, "depth_check": {"pairs": scores}}

    fits = [fit(10, [(2, 2), (2, 1)]), fit(4, [(2, 2)])]
    tried, distribution = dpao_parts(fits[0] | {"seeds": 2, "by_seed": fits}, "ndcg@20")
    assert tried.rows == [["2", "2", "7.0000"]]
    assert "after 1 of the 4" in tried.caption
    heights = [bar.get_height() for bar in distribution.figure.axes[0].patches]
    np.testing.assert_allclose(heights, [70, 30])


def test_the_frontier_keeps_the_undominated_pairs_and_its_labels_apart():
    rng = np.random.default_rng(0)
    points = [
        {"kind": "fixed", "user": user, "item": item, "sampled_edges": 900 * (user + item) ** 3}
        | {"score": 0.2 - 0.03 / (user + item) + rng.normal(0, 0.001), "seconds": 10 + rng.random()}
        for user, item in product(range(1, 5), repeat=2)
    ]
    beaten = [
        a
        for a, b in product(points, points)
        if b["seconds"] < a["seconds"] and b["score"] > a["score"]
    ]
    front = undominated(points, "seconds")
    assert [point for point in points if point in front] == [p for p in points if p not in beaten]
    points += [points[5] | {"kind": "dpao", "hop_cost": cost} for cost in (0, 0.01, 0.03, 0.1)]
    parts = frontier_parts(points, "ndcg@20")
    assert_legible(Page("", [], parts, "ndcg@20"))
    assert {"0%", "1%"} < {text.get_text() for text in parts[0].figure.axes[0].texts}
    assert len(parts[2].rows) == 20


def test_hop_weights_are_averaged_by_degree():
    weights, degrees = np.array([[0, 2], [1, 1], [1, 3], [4, 0]]), np.array([0, 1, 2, 9])
    picture = hop_weights(["own", "users"], {"item": weights}, {"item": degrees})
    lines = {line.get_label(): line.get_ydata().tolist() for line in picture.figure.axes[0].lines}
    assert lines == {"no interactions": [0, 2], "few": [1, 2], "many": [4, 0]}


def test_text_stays_text_in_every_form_of_a_table():
    table = Table("T", ["Name"], [["=1|<b>\n50% \\x"], ["-2.5%"]], "A caption.")
    assert table.csv() == 'Name\n"\'=1|<b>\n50% \\x"\n-2.5%\n'
    assert r"| =1\|\<b\> 50% \\x |" in table.markdown()
    assert r"=1\textbar{}\textless{}b\textgreater{} 50\% \textbackslash{}x \\" in table.latex()
