"""Progress bars, drawn on stderr and only where a person is watching."""

from typing import Any

from tqdm import tqdm


def progress_bar(description: str, total: float | None = None, **options: Any) -> tqdm:
    # disable=None turns the bar off when stderr is not a terminal.
    return tqdm(desc=description, total=total, disable=None, leave=False, **options)
