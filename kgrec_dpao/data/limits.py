"""Sizes past which input is refused. Each is well above real use."""

from kgrec_dpao.errors import DataError

MAX_ROWS = 500_000_000
MAX_COLUMNS = 2_000
MAX_RELATIONS = 20_000
MAX_FILE_BYTES = 32 * 2**30
MAX_DOCUMENT_BYTES = 2 * 2**30  # Excel and RDF, whose readers need many times a file's size
MAX_ARCHIVE_FILES = 10_000
# An archive may expand to this many times its size, and a small one to the allowance.
MAX_EXPANSION = 200
EXPANSION_ALLOWANCE_BYTES = 256 * 2**20


def check_limit(source: object, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise DataError(
            f"{source} is past the limit of {limit:,} {unit}; check that it is the right input, "
            "or use a part of it."
        )
