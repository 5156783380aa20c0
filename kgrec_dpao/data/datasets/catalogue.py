"""Public data sets by name: where their files are, and the hashes that they must have."""

import hashlib
import logging
import time
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from kgrec_dpao.caller import option
from kgrec_dpao.data.datasets.folder import data_folder
from kgrec_dpao.data.limits import check_limit
from kgrec_dpao.errors import DataError
from kgrec_dpao.progress import progress_bar
from kgrec_dpao.storage import read_json, staged

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = (10, 60)  # to connect, and between two blocks
MAX_DOWNLOAD_BYTES = 2**30
PAUSES_SECONDS = (1, 4, 16)  # before each further try


@dataclass(frozen=True)
class Entry:
    about: str
    url: str  # of the folder that holds the files
    files: dict[str, str]  # each file's git blob SHA-1


CATALOGUE = {
    name: Entry(**entry) for name, entry in read_json(Path(__file__).with_suffix(".json")).items()
}


def download(name: str) -> Path:
    """The folder with a data set's verified files. Those it already holds are not fetched again."""
    import requests

    entry, folder = CATALOGUE[name], data_folder() / f"{name}.download"
    by_hand = (
        f"Try again, or get {', '.join(entry.files)} from {entry.url}/ and give their folder "
        f"as {option('source')}."
    )
    for file, expected in entry.files.items():
        target = folder / file
        if target.is_file() and git_blob_sha1(target) == expected:
            continue
        if target.exists() or target.is_symlink():  # a download is verified before it is kept
            raise DataError(
                f"{target} differs from the published file. Move or delete it to download that "
                f"again, or build from it with {option('source', str(folder))}."
            )
        logger.info("Downloading %s of %s.", file, name)
        with staged(target) as draft:
            try:
                _fetch_patiently(f"{entry.url}/{file}", draft)
            except requests.RequestException as error:
                answer = error.response
                cause = type(error).__name__ if answer is None else f"HTTP {answer.status_code}"
                raise DataError(f"Could not download {file} ({cause}). {by_hand}") from error
            if git_blob_sha1(draft) != expected:
                raise DataError(f"The download of {file} has the wrong checksum. {by_hand}")
    return folder


def git_blob_sha1(path: Path) -> str:
    prefix = b"blob %d\0" % path.stat().st_size
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(prefix)).hexdigest()


def _fetch_patiently(url: str, path: Path) -> None:
    """urllib3's own retries end with the headers, and a long download breaks after them."""
    import requests

    for pause in PAUSES_SECONDS:
        try:
            return _fetch(url, path)
        except requests.RequestException as error:
            status = None if error.response is None else error.response.status_code
            if status is not None and status < 500 and status != HTTPStatus.TOO_MANY_REQUESTS:
                raise
            logger.info("The download failed; trying again in %s s.", pause)
            time.sleep(pause)
    return _fetch(url, path)


def _fetch(url: str, path: Path) -> None:
    import requests

    with requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        total = int(response.headers.get("Content-Length", 0)) or None
        with (
            path.open("wb") as file,
            progress_bar(path.name, total, unit="B", unit_scale=True) as bar,
        ):
            for block in response.iter_content(2**16):
                file.write(block)
                check_limit(url, file.tell(), MAX_DOWNLOAD_BYTES, "bytes")
                bar.update(response.raw.tell() - bar.n)  # as sent, which may be compressed
