"""Triples from Turtle and N-Triples, which is a subset of it."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import pandas as pd
import rdflib
from rdflib.plugins.parsers.notation3 import BadSyntax

from kgrec_dpao.data import limits
from kgrec_dpao.data.io.files import open_text, readable
from kgrec_dpao.errors import DataError

_BASE = "file:///"  # so that relative names do not depend on where the file lies


class _Rows(rdflib.Graph):
    """Keeps triples as rows of text, without the indexes of a real graph."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[tuple[str, ...]] = []
        self._blank_nodes: dict[rdflib.BNode, int] = {}

    def add(self, triple: Any) -> Self:
        self.rows.append(tuple(map(self._text, triple)))
        return self

    def _text(self, term: rdflib.term.Node) -> str:
        if isinstance(term, rdflib.BNode):  # rdflib names these at random
            return f"_:{self._blank_nodes.setdefault(term, len(self._blank_nodes))}"
        if isinstance(term, rdflib.Literal):  # the quotes keep "1995" apart from the item 1995
            return f'"{" ".join(term.split())}"'
        return str(term).removeprefix(_BASE)


@contextmanager
def _literals_as_spelled() -> Iterator[None]:
    """Stop rdflib from rewriting typed literals, and from logging those that it cannot convert."""
    logger = logging.getLogger("rdflib.term")
    before = rdflib.NORMALIZE_LITERALS, logger.disabled
    rdflib.NORMALIZE_LITERALS, logger.disabled = False, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        rdflib.NORMALIZE_LITERALS, logger.disabled = before


def read_rdf(path: Path) -> pd.DataFrame:
    """The ``head``, ``relation`` and ``tail`` of each statement, with IRIs in full."""
    graph = _Rows()
    with readable(path) as plain:
        limits.check_limit(path, plain.stat().st_size, limits.MAX_DOCUMENT_BYTES, "bytes")
        with open_text(plain, "utf-8", path) as file:
            text = file.read()
    try:
        with _literals_as_spelled():
            graph.parse(data=text, format="turtle", publicID=_BASE)
    except BadSyntax as error:
        line = min(error.lines, text.rstrip().count("\n")) + 1
        raise DataError(
            f"{path}, line {line}: not valid Turtle or N-Triples; correct the statement there."
        ) from error
    except (AssertionError, IndexError, RecursionError, ValueError) as error:
        raise DataError(
            f"{path} is not valid Turtle or N-Triples after {len(graph.rows):,} statements; "
            "check that it is complete."
        ) from error
    if not graph.rows:
        raise DataError(f"{path} holds no triples; check that the export worked.")
    return pd.DataFrame(graph.rows, columns=["head", "relation", "tail"], dtype="str")
