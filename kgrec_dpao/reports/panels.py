"""What all figures share: their size, their colours and how labels are set."""

from collections.abc import Sequence
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from matplotlib.transforms import Bbox

from kgrec_dpao.printable import display_width

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#8c8c8c"
_LABEL_OFFSETS = ((0, 10), (0, -11), (-16, 0), (16, 0), (-14, 10), (14, 10), (14, -11), (-14, -11))
_WIDTH = 4.8  # inches, at which a phone still shows the text large enough to read


def new_panels(
    count: int = 1, height: float = 2.8, share_y: bool = False, widths: list[int] | None = None
) -> tuple[Figure, list[Axes]]:
    """Two panels to a row, and each row ``height`` inches high."""
    columns, rows = min(count, 2), (count + 1) // 2
    figure = Figure(figsize=(_WIDTH, height * rows), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, sharey=share_y, width_ratios=widths)
    for panel in grid.flat[count:]:
        panel.remove()
    for panel in grid.flat[:count]:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=9)
    return figure, list(grid.flat[:count])


def legend_above(figure: Figure, columns: int = 2) -> None:
    """One entry for each label, however many lines have it."""
    entries: dict[str, Artist] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    place = {"loc": "outside upper center", "ncols": columns, "frameon": False, "fontsize": 9}
    figure.legend(entries.values(), entries, **place)  # type: ignore[call-overload]


def plain_log_ticks(axis: Axis, most: int = 4) -> None:
    """Plain numbers on a logarithmic axis: powers of ten, or finer where the range is short."""
    low, high = axis.get_view_interval()
    if high / low < 3:
        axis.set_major_locator(MaxNLocator(most))
    elif high / low < 30:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 8 else (1, 3), numticks=9))
    else:
        axis.set_major_locator(LogLocator(numticks=most))
    axis.set_major_formatter("{x:,g}")
    axis.set_minor_formatter(NullFormatter())


def label_points(
    panel: Axes, places: np.ndarray, labels: Sequence[tuple[str, str]], markers: np.ndarray
) -> None:
    """Put each (text, colour) beside its place, clear of all else. Without room it is left out."""
    figure: Any = panel.figure
    figure.draw_without_rendering()  # which settles the layout
    taken = [Bbox([at - 4, at + 4]) for at in panel.transData.transform(markers)]
    for place, (text, colour) in zip(places, labels, strict=True):
        for offset in _LABEL_OFFSETS:
            label = panel.annotate(text, tuple(place), offset, textcoords="offset points")
            label.set(color=colour, size=9, ha="center", va="center", in_layout=False)
            box = label.get_window_extent().padded(1)
            if panel.bbox.count_contains(box.corners()) == 4 and not box.count_overlaps(taken):
                taken.append(box)
                break
            label.remove()


def wrapped(text: str, columns: int = 18, max_lines: int = 3) -> str:
    """Lines of about that many columns, and so of fewer characters where those are wide."""
    characters = columns * len(text) // max(display_width(text), 1)
    if len(text) > characters * max_lines:  # it may have no space to cut at
        text = text[: characters * max_lines - 1] + "…"
    return fill(text, max(characters, 2), max_lines=max_lines, placeholder="…")
