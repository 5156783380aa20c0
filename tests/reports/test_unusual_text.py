"""Control characters, and scripts that the default font lacks."""

import base64
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from matplotlib import font_manager

import kgrec_dpao as kg
from kgrec_dpao.commands.printing import print_table
from kgrec_dpao.reports.figures import paths_picture
from kgrec_dpao.testing.graphs import build

NOISE = "\a\x1b]0;title\x9b"
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def picture_of(label):
    labels, types = ["ann", label], ["user", "item"]
    path = {"nodes": labels, "labels": labels, "types": types, "relation_labels": ["had"]}
    return paths_picture([path | {"weight": 1.0}])


def test_no_control_character_reaches_a_terminal_or_a_page(kgrec):
    pairs = [(f"u{NOISE}{u}", f"i{NOISE}{(u + i * i) % 12}") for u in range(24) for i in range(6)]
    ckg = build(pairs, [(item, f"r{NOISE}", f"e{NOISE}") for _, item in pairs])
    ckg = replace(ckg, item_labels=tuple(f"t{NOISE}" for _ in ckg.items))
    ckg.save("graph")
    kg.train(ckg, "kgin", epochs=1).save("run")
    user, item = pairs[0]
    for command in (
        ("info", "--dataset", "graph"),
        ("recommend", "run", "--user", user),
        ("recommend", "run", "--user", user, "--where", "other=1"),
        ("similar", "run", "--item", item),
        ("explain", "run", "--user", user, "--item", item, "--out", "why.svg"),
    ):
        output = kgrec(*command).output
        assert r"\x07\x1b" in output
        assert not CONTROL.search(output)
    assert kgrec("report", "run").exit_code == 0
    html = Path("run/report.html").read_text(encoding="utf-8")
    assert not CONTROL.search(html)
    images = [base64.b64decode(image) for image in re.findall('base64,([^"]+)', html)]
    for image in (*images, Path("why.svg").read_bytes()):
        assert ElementTree.fromstring(image).tag.endswith("svg")


@pytest.mark.filterwarnings("error")
def test_an_svg_keeps_any_script_as_text(caplog):
    svg = ElementTree.fromstring(picture_of("緑茶 चाय").image("svg"))
    assert "緑茶 चाय" in "".join(svg.itertext())
    assert not caplog.text


@pytest.mark.filterwarnings("error")
def test_a_png_borrows_installed_fonts_and_else_warns_once(caplog, monkeypatch):
    bundled = [font for font in font_manager.fontManager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", bundled)
    picture_of("Ⓐ").image("png")  # not in DejaVu Sans, but in STIX
    assert not caplog.text
    assert picture_of("緑茶 चाय").image("png").startswith(b"\x89PNG")
    assert [".svg" in message for message in caplog.messages] == [True]


def test_a_table_aligns_wide_characters_and_keeps_ordinary_spaces(capsys):
    print_table([["緑茶", "1"], ["a\xa0b", "2"]])
    assert capsys.readouterr().out == "緑茶  1\na\xa0b   2\n"
