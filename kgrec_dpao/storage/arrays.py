"""Arrays in NumPy's ``.npz`` files, of which the large ones can be mapped into memory."""

import json
import mmap
import struct
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from kgrec_dpao.storage.files import Readable

_WORTH_MAPPING = 1 << 26  # bytes
_ALIGNMENT = 64  # as within a .npy file
# A ZIP entry's local header ends with the lengths of its name and of its extra fields. See
# APPNOTE.TXT 4.3.7; the id of a field that only pads is zipalign's.
_HEADER, _FIELD = struct.Struct("<26x2H"), struct.Struct("<2H")
_ZIP64_FIELD_SIZE, _PADDING = 20, 0xD935


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """``np.savez``, with each array aligned in the file."""
    with path.open("wb") as file, ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            entry = ZipInfo(f"{name}.npy")
            before = _HEADER.size + len(entry.filename.encode()) + _FIELD.size + _ZIP64_FIELD_SIZE
            gap = -(file.tell() + before) % _ALIGNMENT
            entry.extra = _FIELD.pack(_PADDING, gap) + bytes(gap)
            with archive.open(entry, "w", force_zip64=True) as member:
                npy.write_array(member, np.asanyarray(array), allow_pickle=False)


def read_arrays(path: Readable, mapped: bool = False) -> dict[str, np.ndarray]:
    """With ``mapped``, a large array's pages are the file's, which processes share and the system
    can drop. Writing to it changes no file. It skips the archive's checksums.
    """
    # Windows cannot replace a file that is mapped.
    mapped = mapped and sys.platform != "win32"
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        views = {
            entry.filename.removesuffix(".npy"): view
            for entry in archive.zip.infolist()
            if mapped and (view := _mapped(file, entry)) is not None
        }
        return {name: views[name] if name in views else archive[name] for name in archive.files}


def _mapped(file: IO[bytes], entry: ZipInfo) -> np.ndarray | None:
    """None for an array that is small, compressed or unaligned, as earlier releases' may be."""
    if entry.file_size < _WORTH_MAPPING or entry.compress_type != ZIP_STORED:
        return None
    file.seek(entry.header_offset)
    file.seek(sum(_HEADER.unpack(file.read(_HEADER.size))), 1)
    if npy.read_magic(file) != (1, 0):
        return None
    shape, is_fortran, dtype = npy.read_array_header_1_0(file)
    if dtype.hasobject or is_fortran or file.tell() % _ALIGNMENT:
        return None
    pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, dtype, int(np.prod(shape)), file.tell()).reshape(shape)


def json_array(content: Any, default: Callable[[Any], Any] | None = None) -> np.ndarray:
    """JSON as bytes, to store in one file with the arrays that it describes."""
    return np.frombuffer(json.dumps(content, default=default).encode(), dtype=np.uint8)
