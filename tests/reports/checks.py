"""What every report must do, whatever it is about."""

from itertools import combinations

from matplotlib.backends.backend_agg import FigureCanvasAgg

from kgrec_dpao.reports.page import Picture

A4_WIDTH = 688  # CSS pixels, inside the margins
_OVERFLOWING = """[...document.querySelectorAll('body *')].filter((element) => {
  const isBlock = getComputedStyle(element).display !== 'inline';
  return element.getBoundingClientRect().right > innerWidth + 0.5
    || (isBlock && element.scrollWidth > element.clientWidth + 1);
}).map((element) => element.outerHTML.slice(0, 80))"""
_BRIGHTNESS = """(element, property) =>
  getComputedStyle(element)[property].match(/\\d+/g).slice(0, 3).reduce((a, b) => +a + +b) / 765"""


def assert_legible(page):
    """Everything has a caption, and in the figures all axes have labels and no texts collide."""
    for part in page.parts:
        assert len(part.caption.split()) > 4, part.title
        if isinstance(part, Picture):
            _assert_figure_is_legible(part.figure, part.title)


def _assert_figure_is_legible(figure, title):
    FigureCanvasAgg(figure).draw()
    texts = [text for legend in figure.legends for text in legend.get_texts()]
    for panel in figure.axes:
        names_its_lines = panel.yaxis_inverted()
        is_beside_another = not panel.get_subplotspec().is_first_col()
        assert panel.get_xlabel(), title
        assert panel.get_ylabel() or names_its_lines or is_beside_another, title
        texts += [panel.title, panel.xaxis.label, panel.yaxis.label, *panel.texts]
        for axis in (panel.xaxis, panel.yaxis):
            low, high = sorted(axis.get_view_interval())
            ticks = zip(axis.get_majorticklocs(), axis.get_major_ticks(), strict=False)
            texts += [tick.label1 for place, tick in ticks if low <= place <= high]
    shown = [text for text in texts if text.get_text() and text.get_visible()]
    boxes = [(text.get_text(), text.get_window_extent().padded(-0.5)) for text in shown]
    assert [(a, b) for (a, x), (b, y) in combinations(boxes, 2) if x.overlaps(y)] == [], title
    cut_off = [text for text, box in boxes if figure.bbox.count_contains(box.corners()) < 4]
    assert cut_off == [], title


def assert_readable_in(browser_page):
    """On a phone, in the dark and on paper. Returns the titles of the page's parts."""
    page, body = browser_page, browser_page.locator("body")
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert page.locator("b, i, script, td img").count() == 0
    assert page.locator("figure").count() == page.locator("figure figcaption").count()
    for width in (1200, 800, 320, 390):
        page.set_viewport_size({"width": width, "height": 660})
        assert page.evaluate(_OVERFLOWING) == [], width
    how_sure = page.locator("#verdict p").nth(1).bounding_box()
    assert how_sure["y"] + how_sure["height"] < 660

    page.emulate_media(color_scheme="dark")
    assert body.evaluate(_BRIGHTNESS, "backgroundColor") < 0.2
    assert body.evaluate(_BRIGHTNESS, "color") > 0.8
    assert page.evaluate(
        "[...document.images].every((image) => getComputedStyle(image).filter !== 'none')"
    )

    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_WIDTH, "height": 1000})
    assert page.evaluate(_OVERFLOWING) == []
    assert body.evaluate(_BRIGHTNESS, "color") < 0.2
    return page.locator("h2").all_inner_texts()
