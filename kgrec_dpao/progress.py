"""Progress bars, drawn on stderr and only where a person is watching."""

import logging
import sys
from typing import Any

from tqdm import tqdm


def progress_bar(description: str, total: float | None = None, **options: Any) -> tqdm:
    """The bar is text in a notebook too, so that it needs no widgets."""
    is_quiet = logging.getLogger(__package__).getEffectiveLevel() >= logging.ERROR
    if in_notebook():  # the bar stays, since erasing it would leave an empty box
        return tqdm(desc=description, total=total, disable=is_quiet, **options)
    # disable=None turns the bar off when stderr is not a terminal.
    return tqdm(desc=description, total=total, disable=is_quiet or None, leave=False, **options)


def in_notebook() -> bool:
    """Whether this process is a Jupyter kernel, as it also is in VS Code and Colab."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and getattr(ipython.get_ipython(), "kernel", None) is not None
