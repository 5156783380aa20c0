"""The pictures of accuracy, cost, learning and explanations."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from kgrec_dpao.printable import printable
from kgrec_dpao.reports.page import Picture
from kgrec_dpao.reports.panels import (
    BLUE,
    GREY,
    ORANGE,
    legend_above,
    new_panels,
    plain_log_ticks,
    wrapped,
)
from kgrec_dpao.reports.summaries import by_seed, which_seeds

Row = Mapping[str, Any]
STOPS = {
    "patience": "no more gain",
    "epochs": "epoch limit",
    "time budget": "out of time",
    "divergence": "diverged",
}
_WIDEST_SHARE = 1.0  # a relative interval is cut off here, or it would hide all the others


def accuracy_against_cost(rows: Sequence[Row], metric: str, chosen: str | None) -> Picture:
    """A line for each model, so that no two names can meet."""
    figure, (accuracy, cost) = new_panels(2, 0.9 + 0.27 * len(rows), share_y=True, widths=[3, 2])
    _name_lines(accuracy, [row["name"] for row in rows])
    for line, row in enumerate(rows):
        colour = ORANGE if row["name"] == chosen else BLUE
        margin = row.get("to_chosen", {}).get("margin")
        accuracy.errorbar(row["score"], line, xerr=margin, fmt="o", color=colour, capsize=3)
        cost.plot(max(row["seconds"], 0.01), line, "o", color=colour)
        if row["name"] == chosen:
            accuracy.axvline(row["score"], color=ORANGE, linewidth=0.8)
    left, right = accuracy.get_xlim()
    highest = max(row["score"] for row in rows) or 1
    accuracy.set(
        xlabel=f"Test {metric}", xlim=(max(left, -0.03 * highest), min(right, 2 * highest))
    )
    accuracy.xaxis.set_major_locator(MaxNLocator(3))
    cost.set(xscale="log", xlabel="Seconds to train", xmargin=0.15)
    cost.grid(axis="y", alpha=0.3)
    plain_log_ticks(cost.xaxis, 3)
    caption = "A good model lies to the right in the first panel and to the left in the second."
    caption += f" The orange line is {chosen}." * bool(chosen)
    if any(row.get("to_chosen", {}).get("margin") for row in rows):
        caption += (
            " A bar is the 95% interval of a model's difference from "
            "it, so a model whose bar crosses the line is not shown to differ from it."
        )
    return Picture("Accuracy against cost", figure, caption)


def relative_gaps(gaps: Mapping[str, Row], title: str, label: str, caption: str) -> list[Picture]:
    """Paired differences as shares of their base, if any has an interval to draw."""
    drawn = {name: gap for name, gap in gaps.items() if gap.get("base") and gap["margin"]}
    if not drawn:
        return []
    figure, [panel] = new_panels(height=0.9 + 0.3 * len(drawn))
    _name_lines(panel, list(drawn), columns=26)
    for line, gap in enumerate(drawn.values()):
        colour = {1: BLUE, 0: GREY, -1: ORANGE}[gap["sign"]]
        margin = gap["margin"] / gap["base"]
        panel.errorbar(gap["relative"], line, xerr=margin, fmt="o", color=colour, capsize=3)
    panel.axvline(0, color="black", linewidth=0.8)
    reach = _WIDEST_SHARE + max(abs(gap["relative"]) for gap in drawn.values())
    panel.set(xlabel=label, xlim=np.clip(panel.get_xlim(), -reach, reach))
    panel.xaxis.set(major_locator=MaxNLocator(4), major_formatter=PercentFormatter(1))
    key = "A bar is a 95% interval: blue if it lies above 0, orange if below, grey if it covers 0."
    return [Picture(title, figure, f"{caption} {key}")]


def _name_lines(panel: Axes, names: Sequence[str], columns: int = 18) -> None:
    labels = [wrapped(printable(name), columns, 1) for name in names]
    panel.set_yticks(range(len(names)), labels, parse_math=False)
    panel.set_ylim(len(names) - 0.5, -0.5)
    panel.grid(axis="y", alpha=0.3)


def learning_curves(rows: Sequence[Row], metric: str) -> list[Picture]:
    """A panel for each model and a line for each seed, unless no training has a second epoch."""
    trained = [row for row in rows if row.get("curve")]
    if all(len(fit["curve"]) < 2 for row in trained for fit in by_seed(row)):
        return []
    height = 2.8 if len(trained) == 1 else 2.4
    figure, panels = new_panels(len(trained), height, share_y=True)
    for panel, row in zip(panels, trained, strict=True):
        fits = [fit for fit in by_seed(row) if fit["curve"]]
        kept = [_draw_curve(panel, fit) for fit in fits]
        span = "–".join(map(str, sorted({min(kept), max(kept)})))
        stops = Counter(STOPS[fit["stopped_by"]] for fit in fits if "stopped_by" in fit)
        reasons = [f"stop: {why}" + f" ({n})" * (len(stops) > 1) for why, n in stops.items()]
        name = wrapped(printable(row["name"]), 24, 1)
        panel.set_title("\n".join([name, f"kept epoch {span}", *reasons]), size=9, parse_math=False)
        panel.set(xlabel="Epoch", xlim=(0, max(len(fit["curve"]) for fit in fits) * 1.05 + 0.3))
        panel.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    for panel in panels[::2]:
        panel.set_ylabel(f"Validation {metric}")
    caption = (
        "The orange dot is the epoch whose weights were kept. A curve that still rises at its end "
        "was stopped too soon. These scores were taken during training, on a sample of users and "
        "before the last choices, so they can differ from this page's other validation scores. "
        f"{which_seeds(trained, 'Each line is one seed.')}"
    )
    return [Picture("Learning curves", figure, caption)]


def _draw_curve(panel: Axes, fit: Row) -> int:
    """Draw one training, and return its kept epoch."""
    scores = [score for _, score in fit["curve"]]
    kept = fit.get("best_epoch") or int(np.argmax(scores)) + 1
    panel.plot(range(1, len(scores) + 1), scores, color=BLUE, linewidth=1.2, alpha=0.8)
    panel.plot(kept, scores[kept - 1], "o", color=ORANGE, zorder=3)
    return kept


def tuning_progress(trials: Sequence[Row], metric: str) -> Picture:
    figure, [panel] = new_panels()
    for state, marker, colour in (("complete", "o", BLUE), ("pruned", "x", GREY)):
        if points := [(t["number"], t["score"]) for t in trials if t["state"] == state]:
            panel.plot(*np.transpose(points), marker, color=colour, label=state)
    numbers, scores = np.transpose(
        [(t["number"], t["score"]) for t in trials if t["state"] == "complete"]
    )
    best = np.maximum.accumulate(scores)
    panel.step(numbers, best, where="post", color=ORANGE, label="best so far")
    panel.set(xlabel="Trial", ylabel=f"Validation {metric}")
    panel.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    legend_above(figure, 3)
    caption = "Trial 0 has the defaults. If the line still rises near its end, more trials may pay."
    return Picture("The search", figure, caption)


def by_activity(first: Row, second: Row, metric: str) -> Picture:
    figure, [panel] = new_panels()
    groups = [f"≤ {group['up_to']:,}\n{group['size']:,} users" for group in first["by_activity"]]
    for row, shift, colour in ((first, -0.2, BLUE), (second, 0.2, GREY)):
        heights = [group["score"] for group in row["by_activity"]]
        panel.bar(np.arange(len(groups)) + shift, heights, 0.4, color=colour, label=row["name"])
    panel.set_xticks(range(len(groups)), groups)
    panel.set(xlabel="Interactions per user", ylabel=f"Test {metric}")
    legend_above(figure)
    caption = (
        f"Compare the two bars of each group to see whom {first['name']} serves better: users with "
        "short histories are on the left. The groups have about equal numbers of interactions."
    )
    return Picture("Accuracy by sparsity group", figure, caption)


def paths_picture(paths: Sequence[Row], sentence: str = "") -> Picture:
    """An explanation's paths, from the user on the left to the item on the right."""
    paths = [path for path in paths if path["weight"] >= 0] or paths
    figure = Figure(figsize=(10, 1 + 0.75 * len(paths)), layout="constrained")
    figure.suptitle(wrapped(printable(sentence), 110), size=11, parse_math=False)
    panel = figure.add_subplot(xlim=(-0.45, 3.45), ylim=(len(paths) - 0.5, -0.5))
    panel.set_axis_off()
    heaviest, middle = max(abs(path["weight"]) for path in paths) or 1, (len(paths) - 1) / 2
    colours = {"user": "#fde3c8", "item": "#d6e6f5", "entity": "#dcefd8"}
    for row, path in enumerate(paths):
        places = np.column_stack(
            [np.linspace(0, 3, len(path["nodes"])), [row] * len(path["nodes"])]
        )
        places[[0, -1], 1] = middle
        panel.plot(*places.T, color="#9aa7b5", linewidth=0.7 + 5 * abs(path["weight"]) / heaviest)
        boxes = [
            (place, label, {"boxstyle": "round", "facecolor": colours[kind], "linewidth": 0}, 9)
            for place, label, kind in zip(places, path["labels"], path["types"], strict=True)
        ]
        plain = {"facecolor": "white", "linewidth": 0, "pad": 1}
        between = zip((places[1:] + places[:-1]) / 2, path["relation_labels"], strict=True)
        for (x, y), text, box, size in [*((p, label, plain, 7) for p, label in between), *boxes]:
            text = wrapped(printable(text))
            panel.text(x, y, text, ha="center", va="center", bbox=box, size=size, parse_math=False)
    return Picture("Why", figure, "Thicker paths add more to the score.")
