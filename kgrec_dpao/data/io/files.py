"""Opening users' files and archives, within limits."""

import bz2
import codecs
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO, Any, TextIO

from kgrec_dpao.caller import option
from kgrec_dpao.data import limits
from kgrec_dpao.errors import DataError, UsageError, hide_passwords

_STREAMS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_TAR_ENDINGS = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# zipfile raises RuntimeError for a password and for an unknown method of compression.
_DAMAGE = (
    OSError,
    EOFError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
)


def is_packed(path: Path) -> bool:
    return path.name.lower().endswith((".zip", *_STREAMS, *_TAR_ENDINGS))


def visible_files(folder: Path) -> list[Path]:
    """The files in and below ``folder``, without the hidden ones that macOS and editors add."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def codec(encoding: str) -> str:
    """Python's name for ``encoding``."""
    try:
        "".encode(encoding)  # refuses codecs such as base64, which are not for text
        return codecs.lookup(encoding).name
    except LookupError as error:
        raise UsageError(
            f"Unknown encoding {encoding!r}; give one such as utf-8, cp1252 or utf-16."
        ) from error


def marked_encoding(path: Path) -> str | None:
    """The encoding that the file's byte-order mark declares, if it has one."""
    with path.open("rb") as file:
        start = file.read(4)
    return next((name for mark, name in _BYTE_ORDER_MARKS if start.startswith(mark)), None)


@contextmanager
def open_text(path: Path, encoding: str, name: object) -> Iterator[TextIO]:
    """Open ``path``, which messages call ``name``. A byte-order mark wins over ``encoding``."""
    encoding = marked_encoding(path) or codec(encoding)
    try:
        with path.open(encoding="utf-8-sig" if encoding == "utf-8" else encoding) as file:
            yield file
    except UnicodeError as error:
        raise DataError(
            f"{name}, line {_undecodable_line(path, encoding)}: not {encoding.upper()} text; save "
            f"it as UTF-8, or name a table's encoding with {option('encoding')} (Excel's 'CSV' is "
            "often cp1252, its 'Unicode Text' is utf-16)."
        ) from error


@contextmanager
def readable(path: Path) -> Iterator[Path]:
    """Yield ``path``, or the one file packed in it."""
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise DataError(f"{hide_passwords(str(path))} {problem}; check the path.")
    limits.check_limit(path, path.stat().st_size, limits.MAX_FILE_BYTES, "bytes")
    with ExitStack() as stack:
        files = visible_files(stack.enter_context(unpacked(path))) if is_packed(path) else [path]
        if len(files) != 1:
            raise DataError(
                f"{path} holds {len(files)} files, not one; unpack it, or pass it as "
                f"{option('source')}."
            )
        yield files[0]


def read_text(path: Path) -> str:
    """The whole of a UTF-8 file, which may be packed."""
    with readable(path) as plain, open_text(plain, "utf-8", path) as file:
        return file.read()


def _undecodable_line(path: Path, encoding: str) -> int:
    with suppress(UnicodeError), path.open(encoding=encoding, errors="replace") as file:
        return next((n for n, line in enumerate(file, 1) if "\ufffd" in line), 1)
    return 1


@contextmanager
def unpacked(archive: Path) -> Iterator[Path]:
    """Yield a temporary folder with the archive's plain files. Links and devices are left out."""
    room = expansion_limit(archive)
    with TemporaryDirectory(prefix="kgrec-") as scratch:
        written = 0
        try:
            for number, (name, size, stream) in enumerate(_members(archive), 1):
                limits.check_limit(archive, number, limits.MAX_ARCHIVE_FILES, "files")
                limits.check_limit(archive, written + size, room, "bytes when unpacked")
                if stream is None:
                    continue
                target = Path(scratch, _inner_path(archive, name))
                target.parent.mkdir(parents=True, exist_ok=True)
                with stream, target.open("wb") as file:
                    while block := stream.read(2**20):
                        written += file.write(block)
                        limits.check_limit(archive, written, room, "bytes when unpacked")
        except _DAMAGE as error:
            raise DataError(
                f"{archive} cannot be unpacked ({error}); get it again, or unpack it yourself."
            ) from error
        yield Path(scratch)


def expansion_limit(archive: Path) -> int:
    in_proportion = limits.MAX_EXPANSION * archive.stat().st_size
    return min(max(in_proportion, limits.EXPANSION_ALLOWANCE_BYTES), limits.MAX_FILE_BYTES)


def _members(archive: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Each member's name, declared size and, if it is a plain file, content."""
    name = archive.name.lower()
    if name.endswith(".zip"):
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                content = None if entry.is_dir() else zipped.open(entry)
                yield entry.filename, entry.file_size, content
    elif name.endswith(_TAR_ENDINGS):
        with tarfile.open(archive) as tar:
            for member in tar:
                yield member.name, member.size, tar.extractfile(member) if member.isfile() else None
    else:
        yield archive.stem, 0, _STREAMS[archive.suffix.lower()](archive)


def _inner_path(archive: Path, name: str) -> Path:
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or Path(path).drive:
        raise DataError(f"{archive} holds {name!r}, which lies outside it; use another archive.")
    return Path(path)
