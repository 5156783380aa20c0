"""The data folder, which the user's own files may share: ours end in .ckg or .download."""

import os
import re
from pathlib import Path

from kgrec_dpao.caller import option
from kgrec_dpao.errors import UsageError


def data_folder() -> Path:
    return Path(os.environ.get("KGREC_DATA_DIR") or "datasets").expanduser()


def is_dataset_name(name: str) -> bool:
    return re.fullmatch(r"\w[\w .+-]{0,59}", name) is not None


def dataset_name(name: str) -> str:
    """The name as it is stored: in lower case, and safe as part of a file name."""
    if not is_dataset_name(name):
        raise UsageError(
            f"{name!r} cannot name a data set: use up to 60 letters, digits, '-', '_' and '.'. "
            f"To build from a folder or an archive, pass it as {option('source')}."
        )
    return name.lower()
