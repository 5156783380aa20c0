"""Files and versioned folders of JSON and plain arrays. Nothing is pickled.

Every write is atomic, and no file is replaced or removed unless this package wrote it or the user
named it together with ``--force``.
"""

from kgrec_dpao.storage.arrays import json_array, read_arrays, write_arrays
from kgrec_dpao.storage.files import (
    PathLike,
    locked,
    new_file,
    read_json,
    staged,
    write_json,
)
from kgrec_dpao.storage.folders import FolderFormat, GrowingFolderFormat
from kgrec_dpao.storage.ownership import FileList

__all__ = [
    "FileList",
    "FolderFormat",
    "GrowingFolderFormat",
    "PathLike",
    "json_array",
    "locked",
    "new_file",
    "read_arrays",
    "read_json",
    "staged",
    "write_arrays",
    "write_json",
]
