"""A depth study's accuracy against its cost, for the fixed pairs of depths and for DPAO."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter

from kgrec_dpao.reports.page import Part, Picture, Table
from kgrec_dpao.reports.panels import (
    BLUE,
    GREY,
    ORANGE,
    label_points,
    legend_above,
    new_panels,
    plain_log_ticks,
)
from kgrec_dpao.reports.tables import number

Row = Mapping[str, Any]
_COSTS = {"sampled_edges": "Sampled edges", "seconds": "Seconds"}


def frontier_parts(points: Sequence[Row], metric: str) -> list[Part]:
    costs = [cost for cost in _COSTS if all(point[cost] for point in points)]
    return [*(_picture(points, cost, metric) for cost in costs), _table(points, metric)]


def undominated(points: Sequence[Row], cost: str) -> list[Row]:
    """Those that score more than every cheaper one, from the cheapest."""
    front: list[Row] = []
    for point in sorted(points, key=lambda point: (point[cost], -point["score"])):
        if not front or point["score"] > front[-1]["score"]:
            front.append(point)
    return front


def _picture(points: Sequence[Row], cost: str, metric: str) -> Picture:
    def places(some: Sequence[Row]) -> np.ndarray:
        return np.array([(point[cost], point["score"]) for point in some])

    fixed, dpao = ([p for p in points if p["kind"] == kind] for kind in ("fixed", "dpao"))
    front = undominated(fixed, cost)
    figure, [panel] = new_panels(height=3.4)
    panel.plot(*places(fixed).T, "o", color=GREY, markersize=4, label="fixed pair")
    steps = np.vstack([places(front), [max(p[cost] for p in points), front[-1]["score"]]])
    panel.step(*steps.T, where="post", color=BLUE, linewidth=1, label="their frontier")
    panel.plot(*places(front).T, "o", color=BLUE, markersize=5)
    panel.plot(*places(dpao).T, "D", color=ORANGE, markersize=5, label="DPAO")
    panel.set(
        xscale="log", xlabel=_COSTS[cost], ylabel=f"Test {metric}", xmargin=0.12, ymargin=0.12
    )
    plain_log_ticks(panel.xaxis)
    if cost == "sampled_edges":
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    legend_above(figure, 3)
    labels = [(f"{100 * point['hop_cost']:g}%", ORANGE) for point in dpao]
    labels += [(f"{point['user']}, {point['item']}", BLUE) for point in front]
    label_points(panel, places([*dpao, *front]), labels, places(points))
    caption = (
        "Up and to the left is better. The line is the most that a fixed pair of depths reaches "
        "for a cost, so DPAO earns its cost where it lies on or above the line. Pairs are labelled "
        "with the users' depth and the items', and DPAO with its hop cost. Each point is one "
        "seed, so small gaps are noise."
    )
    return Picture(f"Accuracy against {_COSTS[cost].lower()}", figure, caption)


def _table(points: Sequence[Row], metric: str) -> Table:
    def name(point: Row) -> str:
        if point["kind"] == "fixed":
            return f"users {point['user']}, items {point['item']}"
        return f"hop_cost={point['hop_cost']:g}"

    cells = [
        [name(p), number(p["score"]), number(p["sampled_edges"], ",.0f"), f"{p['seconds']:.1f}"]
        for p in sorted(points, key=lambda point: point["sampled_edges"] or point["seconds"])
    ]
    caption = "The points of those figures, the cheapest first. DPAO's are named by their setting."
    return Table("Cost frontier", ["Depths", f"Test {metric}", *_COSTS.values()], cells, caption)
