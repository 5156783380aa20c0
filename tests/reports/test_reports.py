from pathlib import Path

import pytest

import kgrec_dpao as kg
from kgrec_dpao.reports.page import Table
from tests.support import QUICK_DPAO, two_tastes, with_markup


def opened(page, path):
    """The titles of a report that loads nothing else, fits a phone and shows its pictures."""
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path(path).resolve().as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert page.locator("section").first.get_attribute("id") == "verdict"
    assert page.locator("b, i, script, td img").count() == 0
    assert "<img src=x" in page.inner_text("body")
    return page.locator("h2").all_inner_texts()


def test_a_runs_report_has_the_papers_figures_and_keeps_names_as_text(answer, page):
    kg.train(with_markup(), "kgin", dpao=True, epochs=2, **QUICK_DPAO).save("run")
    titles = opened(page, answer("report", "run")["out"])
    figures = {
        "Depth heat map",
        "Depth distribution",
        "Accuracy by sparsity group",
        "Reward curves",
    }
    assert figures < set(titles)


def test_a_comparisons_report(answer, page):
    with_markup().save("graph")
    flags = "--models", "pop,ease,lightgcn+dpao", "--trials", 1, "--seeds", 1, "--time-budget", 1
    answer("compare", "--dataset", "graph", *flags, "--out", "study")
    titles = opened(page, answer("report", "study", "--out", "study.html")["out"])
    assert titles[:3] == ["Leaderboard", "Accuracy against cost", "Learning curves"]
    assert {"Depth heat map", "Sample recommendations"} < set(titles)


@pytest.mark.parametrize(
    ("name", "has_depths"), [("pop", False), ("nfm", False), ("kgcn", True), ("kgat", True)]
)
def test_any_run_has_a_report(answer, name, has_depths):
    kg.train(two_tastes(), name, epochs=1).save("run")
    assert "popular items" in answer("report", "run", "--tables", "tables")["verdict"][0]
    assert ("Depth heat map" in Path("run/report.html").read_text()) == has_depths
    assert Path("tables/leaderboard.tex").exists()


def test_text_stays_text_in_every_form_of_a_table():
    table = Table("T", ["Name"], [["=1|<b>\n50% \\x"], ["-2.5%"]])
    assert table.csv() == 'Name\n"\'=1|<b>\n50% \\x"\n-2.5%\n'
    assert r"| =1\|\<b\> 50% \\x |" in table.markdown()
    assert r"=1\textbar{}\textless{}b\textgreater{} 50\% \textbackslash{}x \\" in table.latex()
