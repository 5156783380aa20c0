"""Files and versioned folders of JSON and plain arrays. Nothing is pickled.

Every write is atomic and reaches the disk. No file is replaced or removed unless this package wrote
it, or the user named it together with ``force``.
"""

from kgrec_dpao.storage.arrays import json_array, read_arrays, write_arrays
from kgrec_dpao.storage.files import (
    PathLike,
    Readable,
    new_file,
    read_json,
    staged,
    write_json,
)
from kgrec_dpao.storage.folders import FolderFormat, GrowingFolderFormat, Origin
from kgrec_dpao.storage.locks import locked
from kgrec_dpao.storage.ownership import FileList

__all__ = [
    "FileList",
    "FolderFormat",
    "GrowingFolderFormat",
    "Origin",
    "PathLike",
    "Readable",
    "json_array",
    "locked",
    "new_file",
    "read_arrays",
    "read_json",
    "staged",
    "write_arrays",
    "write_json",
]
