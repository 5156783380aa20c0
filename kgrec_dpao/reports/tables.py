"""The tables that several reports share."""

from collections.abc import Mapping, Sequence
from typing import Any

from kgrec_dpao.reports.page import Table

Row = Mapping[str, Any]
NOISE = (
    "± is a 95% interval over both users and seeds. Differences are paired by user and seed, and "
    "their intervals and p are corrected for multiple comparisons."
)


def number(value: float | None, form: str = ".4f") -> str:
    return "" if value is None else format(value, form)


def with_margin(value: float, margin: float | None, form: str = ".4f") -> str:
    return number(value, form) + ("" if margin is None else f" ± {margin:.4f}")


def gap_cells(gap: Row | None) -> list[str]:
    """The difference, the same as a share, and p."""
    if gap is None:
        return ["", "", ""]
    p = "<0.001" if gap["p"] < 0.001 else f"{gap['p']:.3f}"
    return [with_margin(gap["mean"], gap["margin"], "+.4f"), number(gap["relative"], "+.1%"), p]


def settings_text(settings: Row) -> str:
    values = (f"{value:.3g}" if isinstance(value, float) else value for value in settings.values())
    return " ".join(f"{key}={value}" for key, value in zip(settings, values, strict=True))


def breakdown_tables(rows: Sequence[Row], metric: str) -> list[Table]:
    def by_group(key: str, title: str, unit: str, note: str) -> Table:
        header = [f"≤ {group['up_to']:,} ({group['size']:,} {unit})" for group in rows[0][key]]
        cells = [[row["name"], *(number(group["score"]) for group in row[key])] for row in rows]
        return Table(title, ["Model", *header], cells, note)

    forms = {"coverage": ".1%", "novelty": ".2f", "popularity_bias": ".2f"}
    beyond = Table(
        "Beyond accuracy",
        ["Model", "Coverage", "Novelty", "Popularity bias"],
        [[row["name"], *(number(row[key], form) for key, form in forms.items())] for row in rows],
        "Coverage is the share of the items that are in any list. Novelty is in bits. A bias of 2 "
        "means that listed items are twice as popular as those that users went on to take.",
    )
    return [
        beyond,
        by_group("by_activity", "By user activity", "users", f"{metric}, by interactions."),
        by_group(
            "by_popularity",
            "By item popularity",
            "items",
            "The share of test pairs that were listed, by the item's interactions.",
        ),
    ]


def sample_table(sample: Sequence[Row], model: str) -> Table:
    rows = [[row["user"], "; ".join(row["had"]), "; ".join(row["recommended"])] for row in sample]
    note = f"From {model}, for a light, a middling and a heavy user."
    return Table("Sample recommendations", ["User", "Had, among others", "Recommended"], rows, note)
