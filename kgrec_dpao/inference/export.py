"""Writing tables to a file as they come."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import pandas as pd

from kgrec_dpao.errors import UsageError
from kgrec_dpao.storage import new_file

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
# Leading apostrophes get one more, so that our readers can always take one off.
_FORMULA = r"'*[=+\-@\t\r]"
# A signed number or one word, such as the id -Xa1 or @home, calls nothing and links to nothing.
_HARMLESS = r"[+-]\d+(\.\d+)?%?|[+\-@][0-9A-Za-z_-]*"


def write_tables(tables: Iterable[pd.DataFrame], path: Path, force: bool = False) -> None:
    """Write one or more tables with the same columns as CSV, TSV or Parquet, by ``path``'s suffix.

    In CSV and TSV, text that a spreadsheet would run as a formula gets a leading apostrophe.
    Parquet keeps everything exact.
    """
    suffix = path.suffix.lower()
    if suffix not in (*_SEPARATORS, ".parquet"):
        raise UsageError(f"Cannot tell the format of {path}; name it .csv, .tsv or .parquet.")
    with new_file(path, force) as draft:
        if suffix == ".parquet":
            _write_parquet(tables, draft)
        else:
            _write_text(tables, draft, _SEPARATORS[suffix])


def _write_parquet(tables: Iterable[pd.DataFrame], path: Path) -> None:
    import pyarrow as pa  # which an environment for serving lacks
    import pyarrow.parquet as pq

    parts = (pa.Table.from_pandas(table, preserve_index=False) for table in tables)
    first = next(parts)
    with pq.ParquetWriter(path, first.schema) as writer:
        for part in chain([first], parts):
            writer.write_table(part)


def _write_text(tables: Iterable[pd.DataFrame], path: Path, separator: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for index, table in enumerate(tables):
            if "vector" in table:  # as pgvector reads it
                table = table.assign(vector=[f"[{','.join(map(str, v))}]" for v in table["vector"]])
            inert(table).to_csv(file, sep=separator, index=False, header=index == 0)


def inert(table: pd.DataFrame) -> pd.DataFrame:
    """The table with no text that a spreadsheet would run."""
    return table.assign(**{name: _inert(table[name]) for name in table.select_dtypes("str")})


def _inert(text: pd.Series) -> pd.Series:
    return text.mask(text.str.match(_FORMULA) & ~text.str.fullmatch(_HARMLESS), "'" + text)
