"""Progress bars, drawn on stderr and only where a person is watching."""

import logging
from typing import Any

from tqdm import tqdm


def progress_bar(description: str, total: float | None = None, **options: Any) -> tqdm:
    # disable=None turns the bar off when stderr is not a terminal.
    is_quiet = logging.getLogger(__package__).getEffectiveLevel() >= logging.ERROR
    return tqdm(desc=description, total=total, disable=is_quiet or None, leave=False, **options)
