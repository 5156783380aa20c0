"""Results as text for a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from kgrec_dpao.printable import display_width, printable


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Left-aligned columns. Control characters are spelled out, so ids cannot steer a terminal."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(display_width, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(_padded, row, widths)).rstrip() for row in cells)
    click.echo("\n".join(lines))


def print_frame(table: Any) -> None:
    """A DataFrame with a column of scores."""
    scores = table["score"].map("{:.4f}".format).where(table["score"].notna(), "-")
    rows = table.assign(score=scores).itertuples(index=False)
    print_table([list(table.columns), *rows])


def print_metrics(results: Mapping[str, Any], only: Sequence[str] | None = None) -> None:
    """What ``Run.evaluate`` returns: all of it, or ``only`` these metrics of the two parts."""
    parts, groups = ("valid", "test"), {} if only else results.get("groups", {})
    if not (results["valid"] or results["test"] or groups):
        print_lines(["Nothing is held out, so there are no scores."])
        return
    columns = [*(results[part] for part in parts), *groups.values()]
    rows = [
        [name, *(f"{column[name]:.4f}" if name in column else "-" for column in columns)]
        for name in only or dict.fromkeys(name for column in columns for name in column)
        if name != "users"
    ]
    tallies = [results["counts"][part] for part in parts]
    tallies += [{"evaluated_users": group["users"]} for group in groups.values()]
    counts = [
        [
            name.replace("_", " "),
            *(f"{tally[name]:,}" if name in tally else "" for tally in tallies),
        ]
        for name in results["counts"]["test"]
        if name == "evaluated_users" or (not only and any(tally.get(name) for tally in tallies))
    ]
    titles = [f"test: {name.replace('_', ' ')}" for name in groups]
    if results.get("estimated"):
        print_lines(["Estimates, measured before the run took in its held-out events:"])
    print_table([["", *parts, *titles], *rows, *counts])
    if sample := results.get("sample"):
        name = only[-1] if only else next(name for name in results["test"] if "ndcg" in name)
        margin = f": {name} is within ± {x:.4f} at 95%" if (x := sample["margins"][name]) else ""
        users = "{users:,} of {of:,} users".format(**sample)
        print_lines([f"The test scores are of {users}{margin}.", "'kgrec evaluate' scores all."])


def print_lines(lines: Iterable[str]) -> None:
    click.echo("\n".join(map(printable, lines)))


def _padded(cell: str, width: int) -> str:
    return cell + " " * (width - display_width(cell))
