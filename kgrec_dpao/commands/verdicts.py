"""A study's page as text for a terminal."""

from pathlib import Path
from typing import TYPE_CHECKING

from kgrec_dpao.commands.printing import print_lines, print_table

if TYPE_CHECKING:
    from kgrec_dpao.reports.page import Page

_ALSO_PRINTED = ("Rolling windows", "Models that failed")


def print_study(page: "Page", report: Path) -> None:
    """The main table, and then the verdict, so that it stays in sight."""
    first, *others = page.tables
    for table in (first, *(table for table in others if table.title in _ALSO_PRINTED)):
        print_table([table.header, *table.rows])
        print_lines([""])
    print_lines(f"{term}: {meaning}" for term, meaning in page.key_terms)
    print_lines(["", *page.verdict, "", f"The report is {report}"])
