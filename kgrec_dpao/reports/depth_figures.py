"""The pictures of depths, among them those of the DPAO paper."""

from collections.abc import Mapping, Sequence
from math import prod
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from kgrec_dpao.printable import printable
from kgrec_dpao.reports.page import Part, Picture, Table
from kgrec_dpao.reports.panels import BLUE, GREEN, GREY, ORANGE, legend_above, new_panels, wrapped
from kgrec_dpao.reports.summaries import by_seed, which_seeds
from kgrec_dpao.reports.tables import number

Row = Mapping[str, Any]
PairScores = Mapping[tuple[int, int], float]  # by the users' depth and the items'
_LEAST_SPAN = 0.1  # of a heat map's highest score, so that alike scores get alike shades
_READOUTS = {
    "plain": "The model's layers alone",
    "shared": "Weighted hops, with one set of weights for everyone",
    "per-node": "Weighted hops, with weights that the agents choose for each user and item",
}
_DEGREE_GROUPS: dict[str, dict[str, Any]] = {
    "no interactions": {"color": ORANGE, "marker": "D"},
    "few": {"color": GREEN, "marker": "s"},
    "many": {"color": BLUE, "marker": "o"},
}


def dpao_parts(row: Row, metric: str) -> list[Part]:
    """All that a DPAO run's record allows, or a study's row of several such runs."""
    choices = [*_readouts(row, metric), *_fixed_pairs(row, metric)]
    return [*choices, depth_distribution(row), *reward_curves(row)]


def _readouts(row: Row, metric: str) -> list[Part]:
    checks = [fit["readout_check"] for fit in by_seed(row) if "readout_check" in fit]
    if not checks:
        return []
    cells = []
    for kind, about in _READOUTS.items():
        if scores := [check["scores"][kind] for check in checks if kind in check["scores"]]:
            count = sum(check["kept"] == kind for check in checks)
            kept = f"in {count} of {len(checks)} seeds" if len(checks) > 1 else "yes" * count
            cells.append([kind, number(fmean(scores)), kept, about])
    caption = (
        f"Each of {checks[0]['users']:,} validation users is scored with weights that were fitted "
        "without them. A more complex read-out is kept only if it does better. "
        + which_seeds([row], "Scores are means over the seeds.")
    )
    header = ["Read-out", f"Validation {metric}", "Kept", "What it is"]
    return [Table("The choice of read-out", header, cells, caption)]


def hop_weights(
    names: Sequence[str], weights: Mapping[str, np.ndarray], degrees: Mapping[str, np.ndarray]
) -> Picture:
    """By side: the (nodes, names) weights, and each node's number of interactions."""
    figure, panels = new_panels(len(weights), 2.9, share_y=True)
    for panel, (side, table) in zip(panels, weights.items(), strict=True):
        own = degrees[side]
        middle = np.median(own[own > 0])
        groups = (own == 0, (own > 0) & (own <= middle), own > middle)
        for members, (label, style) in zip(groups, _DEGREE_GROUPS.items(), strict=True):
            if members.any():
                panel.plot(table[members].mean(0), ls="", label=label, markersize=5, **style)
        panel.set_xticks(range(len(names)), [name.replace("_", " ") for name in names], size=8)
        panel.set(xlabel=f"Weights of the {side}s", xmargin=0.15)
    panels[0].set(ylabel="Mean weight")
    legend_above(figure, 3)
    caption = (
        "How much the node's own edges, the model's layers and the paths through other users and "
        "through entities count, by its number of interactions: none, up to the median, or more. "
        "Marks that lie apart show that DPAO treats those nodes differently."
    )
    return Picture("Hop weights", figure, caption)


def _fixed_pairs(row: Row, metric: str) -> list[Part]:
    measured = [
        {(pair["user"], pair["item"]): pair["score"] for pair in fit["depth_check"]["pairs"]}
        for fit in by_seed(row)
        if "depth_check" in fit
    ]
    n_pairs = prod(map(len, row["depths"].values()))
    if not measured or n_pairs == 1:
        return []
    scores = {
        pair: fmean(one[pair] for one in measured)
        for pair in measured[0]
        if all(pair in one for one in measured)
    }
    seeds = which_seeds([row], f"Scores are means over {len(measured)} seeds.")
    if len(scores) >= n_pairs:
        ties = "DPAO may take a cheaper pair that is not clearly worse."
        return [depth_heat_map(scores, metric, f"{ties} {seeds}")]
    caption = (
        f"Time ran out after {len(scores)} of the {n_pairs} fixed pairs of depths were scored, so "
        f"a better pair may have been missed. A larger time budget scores them all. {seeds}"
    )
    cells = [[str(user), str(item), number(score)] for (user, item), score in scores.items()]
    header = ["User depth", "Item depth", f"Validation {metric}"]
    return [Table("Scored depth pairs", header, cells, caption)]


def depth_heat_map(scores: PairScores, metric: str, remark: str = "") -> Picture:
    users, items = (sorted(set(side)) for side in zip(*scores, strict=True))
    figure, [panel] = new_panels(height=0.9 + 0.45 * len(items))
    grid = np.array([[scores[user, item] for item in items] for user in users])
    _heat_map(panel, grid, users, items, ".4f" if len(users) < 7 else ".3f", 9)
    user, item = max(scores, key=scores.__getitem__)
    caption = (
        f"The validation {metric} of one set of weights, read at each fixed pair of depths. "
        f"The best, in the orange frame, is {user} for users and {item} for items. If the "
        "numbers hardly differ, depth matters little here. They leave out what is chosen after "
        f"the depths, so the run's own validation score can be much higher. {remark}"
    )
    return Picture("Depth heat map", figure, caption)


def score_heat_maps(user: str, scores: Mapping[str, np.ndarray]) -> Picture:
    figure, panels = new_panels(len(scores), 2.4)
    for panel, (item, grid) in zip(panels, scores.items(), strict=True):
        depths = range(1, len(grid) + 1)
        _heat_map(panel, grid, depths, depths, ".2f", min(8, 32 / len(grid)))
        panel.set_title(wrapped(printable(item), 24, 1), size=9, parse_math=False)
    caption = (
        f"The score of user {user} for items that they have, at each pair of depths. The orange "
        "frame marks the highest. If the panels peak in different cells, no one depth suits both "
        "items."
    )
    return Picture("One user's scores by depth", figure, caption)


def _heat_map(
    panel: Axes,
    scores: np.ndarray,
    user_depths: Sequence[int],
    item_depths: Sequence[int],
    form: str,
    size: float,
) -> None:
    lowest = min(scores.min(), scores.max() - _LEAST_SPAN * abs(scores.max()))
    panel.imshow(scores.T, origin="lower", cmap="Blues", aspect="auto", vmin=lowest)
    dark_from = 0.35 * lowest + 0.65 * scores.max() + 1e-9
    for (user, item), score in np.ndenumerate(scores):
        colour = "white" if score > dark_from else "black"
        panel.text(user, item, format(score, form), ha="center", va="center", c=colour, size=size)
    best = np.unravel_index(scores.argmax(), scores.shape)  # shades swap in a dark theme
    frame = Rectangle((best[0] - 0.5, best[1] - 0.5), 1, 1, fill=False, ec=ORANGE, lw=2.5)
    panel.add_patch(frame).set(clip_on=False, zorder=3)
    for axis, depths in ((panel.xaxis, user_depths), (panel.yaxis, item_depths)):
        axis.set_ticks(range(len(depths)), [str(depth) for depth in depths])
    panel.set(xlabel="User depth", ylabel="Item depth")


def depth_distribution(row: Row) -> Picture:
    """The depths in use, beside the agents' own where validation overruled them."""
    fits, series = by_seed(row), [("depths", "used by the run", BLUE)]
    if any(fit.get("greedy_depths", fit["depths"]) != fit["depths"] for fit in fits):
        series.append(("greedy_depths", "preferred by the agents", GREY))
    figure, panels = new_panels(len(row["depths"]), 2.6, share_y=True)
    for panel, (side, depths) in zip(panels, row["depths"].items(), strict=True):
        width = 0.8 / len(series)
        for index, (key, label, colour) in enumerate(series):
            counts = np.array([list(fit.get(key, fit["depths"])[side].values()) for fit in fits])
            shares = 100 * counts / counts.sum(1, keepdims=True)
            places = np.arange(len(depths)) - 0.4 + (index + 0.5) * width
            panel.bar(places, shares.mean(0), width, color=colour, label=label)
            if len(fits) > 1:
                panel.plot(places, shares.T, ".", color=ORANGE, markersize=4)
        panel.set_xticks(range(len(depths)), list(depths))
        panel.set(xlabel=f"Depth of the {side}s", ylim=(0, 105))
    panels[0].set_ylabel("% of nodes")
    caption = "How many hops of the graph each node reads. One tall bar means one depth for all."
    if len(series) > 1:
        legend_above(figure)
        caption += (
            " Only the blue depths make the lists. The grey ones are the agents' proposal, which "
            "the run follows only as far as validation shows a gain."
        )
    seeds = which_seeds([row], f"Bars are means over {len(fits)} seeds, and each dot is one seed.")
    return Picture("Depth distribution", figure, f"{caption} {seeds}")


def reward_curves(row: Row) -> list[Picture]:
    histories = [fit.get("policy_history", []) for fit in by_seed(row)]
    sides = [s for s in row["depths"] if any(f"{s}_quality_at_random" in r for r in histories[0])]
    if not sides or min(map(len, histories)) < 2:
        return []
    figure, panels = new_panels(len(sides), 2.7)
    lines = ("quality", "the agent's choices", BLUE), ("quality_at_random", "random ones", GREY)
    for panel, side in zip(panels, sides, strict=True):
        for key, label, colour in lines:
            rounds, values = _common_rounds(histories, f"{side}_{key}")
            panel.plot(rounds, values.mean(0), ".-", color=colour, label=label)
            panel.fill_between(rounds, values.min(0), values.max(0), color=colour, alpha=0.2, lw=0)
        panel.set_title(f"The {side} agent", size=9)
        panel.set(xlabel="Round")
        panel.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    panels[0].set_ylabel("Quality that is rewarded")
    legend_above(figure)
    seeds = which_seeds([row], "Lines are means over the seeds, and bands cover all of them.")
    caption = (
        "Training alone raises both lines. An agent has learned something only if its blue line "
        f"lies above the grey one. {seeds}"
    )
    return [Picture("Reward curves", figure, caption)]


def _common_rounds(histories: Sequence[Sequence[Row]], key: str) -> tuple[list[int], np.ndarray]:
    """The rounds in which every seed measured ``key``, and its (seeds, rounds) values."""
    measured = [{row["round"]: row[key] for row in history if key in row} for history in histories]
    rounds = [number for number in measured[0] if all(number in one for one in measured)]
    return rounds, np.array([[one[number] for number in rounds] for one in measured])
