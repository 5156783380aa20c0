"""The reports' pictures, among them those of the DPAO paper."""

from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from kgrec_dpao.printable import display_width, printable
from kgrec_dpao.reports.page import Picture

Row = Mapping[str, Any]


def _panels(count: int = 1, height: float = 3.0) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(6.4, height), layout="constrained")
    panels = list(figure.subplots(1, count, squeeze=False)[0])
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _wrapped(text: str, columns: int = 18, max_lines: int = 3) -> str:
    """Lines of about that many columns, and so of fewer characters where those are wide."""
    characters = columns * len(text) // max(display_width(text), 1)
    if len(text) > characters * max_lines:  # it may have no space to cut at
        text = text[: characters * max_lines - 1] + "…"
    return fill(text, max(characters, 2), max_lines=max_lines, placeholder="…")


def accuracy_against_cost(rows: Sequence[Row], metric: str) -> Picture:
    figure, [panel] = _panels()
    for row in rows:
        point = max(row["seconds"], 0.01), row["score"]
        panel.errorbar(*point, yerr=row["margin"], fmt="o", capsize=3, label=row["name"])
        panel.annotate(row["name"], point, xytext=(6, 2), textcoords="offset points")
    panel.set(xscale="log", xlabel="Seconds of training", ylabel=f"Test {metric}", xmargin=0.15)
    panel.xaxis.set(major_locator=LogLocator(), major_formatter="{x:g}")
    panel.xaxis.set_minor_formatter(NullFormatter())
    return Picture("Accuracy against cost", figure, "Bars are 95% intervals.")


def learning_curves(curves: Mapping[str, Sequence[Sequence[float]]], metric: str) -> Picture:
    figure, [panel] = _panels()
    for name, curve in curves.items():
        panel.plot(*np.transpose(curve), marker=".", label=name)
    panel.set(xlabel="Seconds", ylabel=f"Validation {metric}")
    figure.legend(frameon=False, loc="outside right upper")
    return Picture("Learning curves", figure, "A point for each epoch, of one seed.")


def by_activity(rows: Sequence[Row], metric: str) -> Picture:
    figure, [panel] = _panels()
    groups = [f"≤ {group['up_to']:,}\n{group['size']:,} users" for group in rows[0]["by_activity"]]
    scores = {row["name"]: [group["score"] for group in row["by_activity"]] for row in rows}
    for index, (name, heights) in enumerate(scores.items()):
        shift = 0.8 * ((index + 0.5) / len(rows) - 0.5)
        panel.bar(np.arange(len(groups)) + shift, heights, 0.8 / len(rows), label=name)
    panel.set_xticks(range(len(groups)), groups)
    panel.set(xlabel="Interactions per user", ylabel=f"Test {metric}")
    figure.legend(frameon=False, loc="outside right upper")
    note = "The groups have about equal numbers of interactions."
    return Picture("Accuracy by sparsity group", figure, note)


def depth_distribution(counts: Mapping[str, Mapping[str, int]], title: str) -> Picture:
    figure, panels = _panels(len(counts), 2.4)
    for panel, (side, by_depth) in zip(panels, counts.items(), strict=True):
        shares = 100 * np.array([*by_depth.values()]) / sum(by_depth.values())
        panel.bar_label(panel.bar([*by_depth], shares), fmt="%.0f%%")
        panel.set(xlabel="Depth", ylabel=f"% of {side}s", ylim=(0, 110))
    return Picture(title, figure)


def _heat_map(panel: Axes, scores: np.ndarray, digits: int) -> None:
    """``scores`` is (user depths, item depths), with NaN where nothing was measured."""
    panel.imshow(scores.T, origin="lower", cmap="Blues", aspect="auto")
    dark_from = 0.4 * np.nanmin(scores) + 0.6 * np.nanmax(scores)
    for user, item in np.argwhere(np.isfinite(scores)):
        colour = "white" if scores[user, item] > dark_from else "black"
        text = f"{scores[user, item]:.{digits}f}"
        panel.text(user, item, text, ha="center", va="center", color=colour, size=4 + 1.5 * digits)
    for axis, size in zip((panel.xaxis, panel.yaxis), scores.shape, strict=True):
        axis.set_ticks(range(size), [str(depth + 1) for depth in range(size)])
    panel.set(xlabel="User depth", ylabel="Item depth")


def depth_heat_map(pairs: Sequence[Row], metric: str) -> Picture:
    scores = np.full([max(pair[side] for pair in pairs) for side in ("user", "item")], np.nan)
    for pair in pairs:
        scores[pair["user"] - 1, pair["item"] - 1] = pair["score"]
    figure, [panel] = _panels()
    _heat_map(panel, scores, 4)
    note = f"Validation {metric} of one set of weights, read at each pair of depths."
    return Picture("Depth heat map", figure, note)


def score_heat_maps(user: str, scores: Mapping[str, np.ndarray]) -> Picture:
    figure, panels = _panels(len(scores), 2.4)
    for panel, (item, grid) in zip(panels, scores.items(), strict=True):
        _heat_map(panel, grid, 2)
        panel.set_title(_wrapped(printable(item), 24, 1), size=9, parse_math=False)
    return Picture("One user's scores by depth", figure, f"User {user}, with items of theirs.")


def reward_curves(history: Sequence[Row], sides: Sequence[str]) -> Picture:
    figure, panels = _panels(len(sides), 2.6)
    for panel, side in zip(panels, sides, strict=True):
        rows = [row for row in history if f"{side}_quality" in row]
        for key, label in (("quality", "depths taken"), ("quality_at_random", "random depths")):
            curve = [row["round"] for row in rows], [row[f"{side}_{key}"] for row in rows]
            panel.plot(*curve, marker=".", label=label)
        panel.set(xlabel="Round", title=f"The {side} agent")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panels[0].legend(frameon=False)
    note = "What the reward measures. Training alone raises it; the gap is the policy's share."
    return Picture("Reward curves", figure, note)


def dpao_pictures(record: Row, metric: str) -> list[Picture]:
    """All that a DPAO run's record allows."""
    check, history = record.get("depth_check"), record.get("policy_history", [])
    pictures = [depth_heat_map(check["pairs"], metric)] if check else []
    pictures.append(depth_distribution(record["depths"], "Depth distribution"))
    if record.get("greedy_depths", record["depths"]) != record["depths"]:
        pictures.append(depth_distribution(record["greedy_depths"], "The agents' own choice"))
    sides = [s for s in record["depths"] if any(f"{s}_quality_at_random" in r for r in history)]
    return [*pictures, reward_curves(history, sides)] if sides else pictures


def paths_picture(paths: Sequence[Row]) -> Picture:
    """An explanation's paths, from the user on the left to the item on the right."""
    figure = Figure(figsize=(10, 1 + 0.75 * len(paths)), layout="constrained")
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
            text = _wrapped(printable(text))
            panel.text(x, y, text, ha="center", va="center", bbox=box, size=size, parse_math=False)
    return Picture("Why", figure)
