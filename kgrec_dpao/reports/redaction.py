"""Taking users out of pages and tables that are written already, by this release or an earlier."""

import html
import re
from collections.abc import Collection
from pathlib import Path

from kgrec_dpao.printable import printable
from kgrec_dpao.storage import staged

# Users appear in two parts of a page: on a row of their own, and in a picture's caption.
_SAMPLES = re.compile(r"<h2>Sample recommendations</h2>.*?</section>", re.DOTALL)
_ROW = re.compile(r"<tr><td[^>]*>(?P<user>[^<]*)</td>.*?</tr>", re.DOTALL)
_SECTION = re.compile(r"<section>.*?</section>", re.DOTALL)
_CAPTION = re.compile(r"<figcaption>The score of user (?P<user>[^<]*) for items that they have")


def page_graph(path: Path) -> str:
    """The end of a page's title, which is the name of its graph if that has one."""
    title = re.search(r"<title>(.*?)</title>", path.read_text("utf-8", "replace"), re.DOTALL)
    return html.unescape(title[1]).rpartition(" · ")[2] if title else ""


def redact_page(path: Path, users: Collection[str]) -> bool:
    """Remove what a page shows of these users, and say whether there was anything."""
    shown = {printable(user, keep="\t\n\r") for user in users}

    def unless_theirs(part: re.Match[str], name: re.Match[str] | None) -> str:
        return "" if name and html.unescape(name["user"]) in shown else part[0]

    before = path.read_bytes().decode()
    after = _SAMPLES.sub(lambda table: _ROW.sub(lambda r: unless_theirs(r, r), table[0]), before)
    after = _SECTION.sub(lambda part: unless_theirs(part, _CAPTION.search(part[0])), after)
    if after != before:
        with staged(path) as draft:
            draft.write_bytes(after.encode())
    return after != before


def is_sample_table(path: Path) -> bool:
    return path.stem == "sample-recommendations" and path.suffix in (".csv", ".md", ".tex")


def remove_sample_table(path: Path, users: Collection[str]) -> bool:
    """Remove the file if a line starts like one of the ids, however its format escapes them."""

    def letters(text: str) -> str:
        return re.sub(r"\\text[a-z]+\{\}|[\W_]", "", printable(text))

    starts, lines = tuple(map(letters, users)), path.read_text("utf-8", "replace").splitlines()
    if is_theirs := any(letters(line).startswith(starts) for line in lines):
        path.unlink()
    return is_theirs
