"""What a study's row keeps of each seed. One of an earlier release keeps the first seed alone."""

from collections.abc import Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]


def by_seed(row: Row) -> Sequence[Row]:
    return row.get("by_seed", [row])


def which_seeds(rows: Sequence[Row], of_several: str) -> str:
    """A caption's sentence on the seeds that a figure shows."""
    most = max(row.get("seeds", 1) for row in rows)
    if most == 1:
        return ""
    if all("by_seed" in row for row in rows):
        return of_several
    return f"Only the first of {most} seeds is shown."
