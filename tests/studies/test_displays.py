import kgrec_dpao as kg
from tests.support import with_markup


def test_names_stay_text_wherever_a_notebook_shows_them(open_page, tmp_path):
    ckg = with_markup()
    run = kg.train(ckg, "itemknn")
    study = kg.tune(ckg, "itemknn", trials=1)
    shown = tmp_path / "notebook.html"
    parts = [value._repr_html_() for value in (ckg, run, study, run.report())]
    shown.write_text("<meta charset=utf-8>" + "".join(parts), "utf-8")

    page = open_page(shown)
    assert page.locator("h1, i, b, img, script").count() == 0
    text = page.inner_text("body")
    assert "Graph <h1>shop" in text
    assert "<i>kind</i>" in text
    assert study.verdict.decision in text
    assert "<h1>shop" in page.frame_locator("iframe").locator("h1").inner_text()
