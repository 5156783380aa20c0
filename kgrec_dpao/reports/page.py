"""A report's parts, and their forms as one HTML file and as tables."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

import jinja2
import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from kgrec_dpao.inference.export import inert
from kgrec_dpao.storage import new_file

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}"}
_LATEX |= {"±": r"$\pm$", "≤": r"$\le$", "\n": " "} | {c: "\\" + c for c in "&%$#_{}"}


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""

    def csv(self) -> str:
        return inert(pd.DataFrame(self.rows, columns=self.header, dtype="str")).to_csv(index=False)

    def markdown(self) -> str:
        def line(cells: Sequence[str]) -> str:
            plain = (re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(c.split())) for c in cells)
            return f"| {' | '.join(plain)} |\n"

        return line(self.header) + "|---" * len(self.header) + "|\n" + "".join(map(line, self.rows))

    def latex(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in cells) + " \\\\\n"

        body = line(self.header) + "\\hline\n" + "".join(map(line, self.rows))
        return f"\\begin{{tabular}}{{{'l' * len(self.header)}}}\n{body}\\end{{tabular}}\n"


@dataclass(frozen=True)
class Picture:
    title: str
    figure: Figure
    note: str = ""

    def image(self, kind: str = "svg") -> bytes:
        """The same bytes for the same figure."""
        buffer, dates = BytesIO(), {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
        with matplotlib.rc_context({"svg.hashsalt": "kgrec"}):
            self.figure.savefig(buffer, format=kind, dpi=150, metadata=dates.get(kind))
        return buffer.getvalue()

    @property
    def data_uri(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.image()).decode()


@dataclass(frozen=True)
class Page:
    title: str
    verdict: Sequence[str]
    parts: Sequence[Table | Picture] = field(default_factory=list)

    @property
    def tables(self) -> list[Table]:
        return [part for part in self.parts if isinstance(part, Table)]

    def write_html(self, path: Path, force: bool) -> None:
        with new_file(path, force) as draft:
            draft.write_text(_TEMPLATES.get_template("page.html").render(page=self), "utf-8")

    def write_tables(self, folder: Path, force: bool) -> None:
        """Each table as CSV, Markdown and LaTeX."""
        for table in self.tables:
            name = re.sub(r"\W+", "-", table.title.lower())
            for suffix, text in (("csv", table.csv), ("md", table.markdown), ("tex", table.latex)):
                with new_file(folder / f"{name}.{suffix}", force) as draft:
                    draft.write_text(text(), "utf-8", newline="")
