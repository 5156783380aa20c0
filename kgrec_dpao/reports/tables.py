"""The tables that several reports share."""

from collections.abc import Mapping, Sequence
from typing import Any

from kgrec_dpao.evaluation.significance import FEWEST_USERS
from kgrec_dpao.printable import counted
from kgrec_dpao.reports.page import Table
from kgrec_dpao.reports.summaries import which_seeds
from kgrec_dpao.reports.verdicts import telling_margin

Row = Mapping[str, Any]
GAP_COLUMNS = ("Difference", "Relative", "p")


def number(value: float | None, form: str = ".4f") -> str:
    return "" if value is None else format(value, form)


def with_margin(value: float, margin: float | None, form: str = ".4f") -> str:
    return number(value, form) + ("" if margin is None else f" ± {margin:.4f}")


def outcome_of(gap: Row) -> str:
    """An earlier release stored only the sign, which cannot tell "no difference"."""
    return gap.get("outcome") or {1: "better", 0: "not shown to differ", -1: "worse"}[gap["sign"]]


def gap_cells(gap: Row | None) -> list[str]:
    """The outcome, and then ``GAP_COLUMNS``."""
    if gap is None:
        return [""] * (1 + len(GAP_COLUMNS))
    # An earlier release's margin is of another test than its sign, and might contradict it.
    margin = telling_margin(gap) if "outcome" in gap else None
    p = "" if gap["margin"] is None else "<0.001" if gap["p"] < 0.001 else f"{gap['p']:.3f}"
    sizes = with_margin(gap["mean"], margin, "+.4f"), number(gap["relative"], "+.1%")
    return [outcome_of(gap), *sizes, p]


def how_to_read(gaps: Sequence[Row | None]) -> str:
    """A caption's sentences on the outcomes in its table."""
    tested = [gap for gap in gaps if gap and "outcome" in gap]
    if not tested:
        return ""
    users, seeds = (max(gap[key] for gap in tested) for key in ("users", "seeds"))
    if all(gap["margin"] is None for gap in tested):
        lack = f"fewer than {FEWEST_USERS} users" if users < FEWEST_USERS else "one seed"
        return f"With {lack} there are no intervals, and no verdicts."
    most = "up to " * (len({gap["users"] for gap in tested}) > 1)
    return (
        f"The tests pair {most}{counted(users, 'user')} and {counted(seeds, 'seed')}. "
        f"“No difference” means that the interval lies within {100 * tested[0]['tolerance']:g}% "
        "of the score. With too few users or seeds to tell, it covers both 0 and a larger gap."
    )


def breakdown_tables(rows: Sequence[Row], metric: str) -> list[Table]:
    def by_group(key: str, title: str, unit: str, caption: str) -> Table:
        header = [f"≤ {group['up_to']:,} ({group['size']:,} {unit})" for group in rows[0][key]]
        cells = [[row["name"], *(number(group["score"]) for group in row[key])] for row in rows]
        return Table(title, ["Model", *header], cells, caption)

    forms = {"coverage": ".1%", "novelty": ".2f", "popularity_bias": ".2f"}
    beyond = Table(
        "Beyond accuracy",
        ["Model", "Coverage", "Novelty", "Popularity bias"],
        [[row["name"], *(number(row[key], form) for key, form in forms.items())] for row in rows],
        "Low coverage with a high bias means that most users are shown the same popular items.",
    )
    of_users = f"Test {metric}, for users with up to so many interactions. Light users come first."
    of_items = (
        "The share of the held-out items that were listed, for items with up to so many "
        "interactions. Low figures on the left mean that rare items are seldom found."
    )
    return [
        *_repeats_table(rows, metric),
        beyond,
        by_group("by_activity", "By user activity", "users", of_users),
        by_group("by_popularity", "By item popularity", "items", of_items),
    ]


def _repeats_table(rows: Sequence[Row], metric: str) -> list[Table]:
    kinds = {"repeats": "Repeats", "new_items": "New to the user"}
    groups = rows[0].get("by_novelty")
    if not groups:
        return []
    header = [f"{kinds[group['kind']]} ({counted(group['size'], 'user')})" for group in groups]
    cells = [
        [row["name"], *(number(group["score"]) for group in row["by_novelty"])]
        for row in rows
        if "by_novelty" in row
    ]
    caption = (
        f"Test {metric} on the items that a user had before, and on the others. Repeats are "
        "easier, so a model can lead overall and still find users nothing new."
    )
    return [Table("Repeats and new items", ["Model", *header], cells, caption)]


def sample_table(row: Row) -> Table:
    title, sample = "Sample recommendations", row["sample"]
    source = f"From {row['name']}, for a light, a middling and a heavy user."
    if "history" not in sample[0]:  # an earlier release's
        cells = [[one["user"], _lines(one["had"]), _lines(one["recommended"])] for one in sample]
        caption = f"{source} The items that they had are an arbitrary five of their history."
        return Table(title, ["User", "Had, among others", "Recommended"], cells, caption)

    header = ["User", "History", f"Their most {sample[0]['had_by']} items", "Recommended"]
    cells = [
        [one["user"], counted(one["history"], "item"), _lines(one["had"]), _marked_list(one)]
        for one in sample
    ]
    caption = source
    if any(one.get("disliked") for one in sample):
        header.insert(3, "Disliked")
        for line, one in zip(cells, sample, strict=True):
            line.insert(3, _lines(one["disliked"]))
    if sample[0]["held_out"]:
        header.append("Held out")
        for line, one in zip(cells, sample, strict=True):
            hits = f"In the list: {sum(one['hits'])} of {one['held_out']:,}"
            line.append(_lines([hits, *one.get("took", ())]))
        caption += (
            " Each has the median score of users like them. A ✓ marks a hit: an item that the user "
            f"went on to take. {which_seeds([{'seeds': row.get('seeds', 1)}], '')}"
        )
    if relation := sample[0].get("relation"):
        caption += f" Square brackets hold an item's {relation}."
    return Table(title, header, cells, caption)


def _marked_list(one: Row) -> str:
    ranked = enumerate(zip(one["recommended"], one["hits"], strict=True), 1)
    return _lines([f"{rank}. {'✓ ' * is_hit}{name}" for rank, (name, is_hit) in ranked])


def _lines(texts: Sequence[str]) -> str:
    return "\n".join(" ".join(text.split()) for text in texts)
