"""How graphs, runs and studies show themselves in a notebook. All text is escaped."""

from collections.abc import Iterable, Mapping
from html import escape

import pandas as pd

from kgrec_dpao.printable import printable

_MOST_ROWS = 30


def card(title: str, lines: Iterable[str] = (), *tables: pd.DataFrame) -> str:
    """A title, sentences and tables, without styles of their own, so that any theme suits them."""
    parts = [f"<p><strong>{_text(title)}</strong></p>"]
    parts += [f"<p>{_text(line)}</p>" for line in lines]
    parts += [_table(table) for table in tables if len(table)]
    # The classes keep MathJax, in its versions 2 and 3, from reading two prices as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def one_row(values: Mapping[str, object]) -> pd.DataFrame:
    return pd.DataFrame([values])


def framed(page: str, title: str) -> str:
    """A whole page, in a frame that runs no script and keeps its styles to itself."""
    style = "width:100%;height:40rem;border:0"
    return (
        f'<iframe sandbox title="{_text(title)}" style="{style}" srcdoc="{escape(page)}"></iframe>'
    )


def _table(table: pd.DataFrame) -> str:
    whole = dict.fromkeys(table.select_dtypes("integer"), "{:,}".format)
    html = table.to_html(
        index=False,
        border=0,
        na_rep="",
        float_format="{:,.4g}".format,
        formatters=whole,
        max_rows=_MOST_ROWS,
    )
    return f'<div style="overflow-x:auto">{printable(html, keep=chr(10))}</div>'


def _text(text: str) -> str:
    return escape(printable(text))
