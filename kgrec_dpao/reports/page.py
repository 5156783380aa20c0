"""A report's parts, and their forms as one HTML file and as tables."""

import base64
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from kgrec_dpao.inference.export import inert
from kgrec_dpao.notebook import framed
from kgrec_dpao.printable import display_width, printable
from kgrec_dpao.reports.glossary import defined
from kgrec_dpao.reports.images import render
from kgrec_dpao.reports.verdicts import BEFORE_COMMAND
from kgrec_dpao.storage import new_file

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
_WHITE_SPACE = "\t\n\r"
_MARKS_OF_A_REPORT = b"default-src 'none'; img-src data:", b'<section id="verdict">'
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}"}
_LATEX |= {"✓": r"$\surd$", "±": r"$\pm$", "≤": r"$\le$", "\n": " "}
_LATEX |= {c: "\\" + c for c in "&%$#_{}"}
# Widths in characters: of the longest cell that stays on one line, a phone, and a sheet of A4.
_UNBROKEN, _PHONE, _PAGE = 17, 36, 116
Term = tuple[str, str]  # and its meaning


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str  # what to see in it

    @property
    def filled(self) -> "Table":
        """Without its empty columns, for a reader. The files keep them, for programs."""
        kept = [n for n in range(len(self.header)) if any(row[n] for row in self.rows)]
        header, *rows = ([row[n] for n in kept] for row in (self.header, *self.rows))
        return replace(self, header=header, rows=rows) if kept else self

    @property
    def terms(self) -> list[Term]:
        labels = [*self.header, *(row[0] for row in self.rows if self.header[0] == "Metric")]
        return list(filter(None, map(defined, labels)))

    @property
    def fit(self) -> str:
        """The CSS class that says where the columns cannot stand side by side."""
        width = 0
        for name, *cells in zip(self.header, *self.rows, strict=True):
            widths = [min(display_width(cell), _UNBROKEN) for cell in cells]
            width += 2 + max([*map(display_width, name.split()), *widths])
        return "wider-than-page" if width > _PAGE else "wider-than-phone" * (width > _PHONE)

    @staticmethod
    def wraps(cell: str) -> bool:
        return display_width(cell) > _UNBROKEN or "\n" in cell

    def csv(self) -> str:
        return inert(pd.DataFrame(self.rows, columns=self.header, dtype="str")).to_csv(index=False)

    def markdown(self) -> str:
        def line(cells: Sequence[str]) -> str:
            texts = (printable(" ".join(cell.split())) for cell in cells)
            plain = (re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text) for text in texts)
            return f"| {' | '.join(plain)} |\n"

        return line(self.header) + "|---" * len(self.header) + "|\n" + "".join(map(line, self.rows))

    def latex(self) -> str:
        def line(cells: Sequence[str]) -> str:
            texts = (printable(cell, keep="\n") for cell in cells)
            return " & ".join(text.translate(str.maketrans(_LATEX)) for text in texts) + " \\\\\n"

        body = line(self.header) + "\\hline\n" + "".join(map(line, self.rows))
        return f"\\begin{{tabular}}{{{'l' * len(self.header)}}}\n{body}\\end{{tabular}}\n"


@dataclass(frozen=True)
class Picture:
    title: str
    figure: Figure
    caption: str  # what to see in it

    def image(self, kind: str = "svg") -> bytes:
        """The same bytes for the same figure."""
        return render(self.figure, kind)

    @property
    def data_uri(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.image()).decode()


Part = Table | Picture


@dataclass(frozen=True)
class Page:
    """``verdict`` starts with the decision and how sure it is. ``metric`` is what it judges by."""

    title: str
    verdict: Sequence[str]
    parts: Sequence[Part]
    metric: str

    @property
    def key_terms(self) -> list[Term]:
        return list(filter(None, [defined(self.metric)]))

    def parts_with_new_terms(self) -> Iterator[tuple[Part, list[Term]]]:
        """Each term is explained once, under the first table that has it, and at one cutoff."""
        known = {_stem(term) for term, _ in self.key_terms}
        for part in self.parts:
            shown = part.filled if isinstance(part, Table) else part
            terms = {_stem(x[0]): x for x in shown.terms} if isinstance(shown, Table) else {}
            yield shown, [term for stem, term in terms.items() if stem not in known]
            known |= terms.keys()

    @property
    def tables(self) -> list[Table]:
        return [part for part in self.parts if isinstance(part, Table)]

    def html(self) -> str:
        """A whole document, which needs no other file and runs no script."""
        html = _TEMPLATES.get_template("page.html").render(page=self, before_command=BEFORE_COMMAND)
        return printable(html, keep=_WHITE_SPACE)

    def write_html(self, path: Path, force: bool) -> None:
        with new_file(path, force) as draft:
            draft.write_text(self.html(), "utf-8")

    def __repr__(self) -> str:
        return f"Page({self.title!r})"

    def _repr_html_(self) -> str:
        return framed(self.html(), self.title)

    def table_files(self) -> dict[str, str]:
        """Each table as CSV, Markdown and LaTeX, by file name."""
        files: dict[str, str] = {}
        for table in self.tables:
            name = re.sub(r"\W+", "-", table.title.lower())
            forms = {"csv": table.csv(), "md": table.markdown(), "tex": table.latex()}
            files |= {f"{name}.{suffix}": text for suffix, text in forms.items()}
        return files

    def write_tables(self, folder: Path, force: bool) -> None:
        for name, text in self.table_files().items():
            with new_file(folder / name, force) as draft:
                draft.write_text(text, "utf-8", newline="")


def _stem(term: str) -> str:
    return term.partition("@")[0]


def is_report(path: Path) -> bool:
    """Whether the file is a page that ``write_html`` wrote, in this release or an earlier one."""
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(16_384)
    return all(mark in start for mark in _MARKS_OF_A_REPORT)
