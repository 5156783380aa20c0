"""Tables that a warehouse wrote in parts, under folders such as ``dt=2024-01-31``."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from kgrec_dpao.data import limits
from kgrec_dpao.data.io.files import visible_files
from kgrec_dpao.errors import DataError, EmptyTable

_BOOKKEEPING = r"_[^=]*|manifest|.*(\.metadata|-manifest\.csv)"
# Such tables keep the files of deleted and rewritten rows beside the current ones.
_VERSIONED = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


@dataclass(frozen=True)
class Parts:
    """Files that are read as one table."""

    paths: tuple[Path, ...]

    @property
    def name(self) -> str:
        return f"{self.paths[0]} and {len(self.paths) - 1:,} more"


def parts_in(folder: Path) -> list[Path]:
    """The files with rows, in and below ``folder``."""
    for mark, kind in _VERSIONED.items():
        if any(folder.glob(mark)):
            raise DataError(
                f"{folder} is a table of {kind}, whose files also hold deleted rows; export its "
                "current rows as Parquet."
            )
    paths = [
        path
        for path in visible_files(folder)
        if path.stat().st_size
        and not any(re.fullmatch(_BOOKKEEPING, name) for name in path.relative_to(folder).parts)
    ]
    if not paths:
        raise EmptyTable(f"{folder} holds no file with rows; check that the export worked.")
    return paths


def partition_keys(path: Path) -> dict[str, str]:
    """The keys of the folders around a part. A year, a month and a day make the date ``dt``.

    >>> partition_keys(Path("log/shop=a%20b/year=2024/month=1/day=31/part-0"))
    {'shop': 'a b', 'dt': '2024-01-31'}
    """
    folders = takewhile(lambda name: "=" in name[1:], reversed(path.absolute().parts[:-1]))
    pairs = (map(unquote, name.split("=", 1)) for name in reversed([*folders]))
    keys = {key: value.replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in pairs}
    if "dt" not in keys and keys.keys() >= {"year", "month", "day"}:
        keys["dt"] = "-".join([keys.pop(key).zfill(2) for key in ("year", "month", "day")])
    return keys


def are_named_alike(one: Path, other: Path) -> bool:
    """As ``part-9`` and ``part-10`` are, or ``xaa`` and ``xab``."""
    first, second = (re.sub(r"\d+", "0", path.name) for path in (one, other))
    return first == second or (len(one.name) == len(other.name) and first[0] == second[0])


def read_parquet(paths: Sequence[Path], name: str) -> pd.DataFrame:
    """The rows of all parts, with their partition keys as further columns."""
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq
    from pyarrow.fs import LocalFileSystem

    try:
        schemas = [pq.read_schema(path) for path in paths]
        for path, schema in zip(paths, schemas, strict=True):
            names, first = set(schema.names), set(schemas[0].names)
            if not (names >= first or names < first):  # either part may have gained a column
                raise unlike_parts(path, paths[0])
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        keys = [
            {key: value for key, value in partition_keys(path).items() if key not in schema.names}
            for path in paths
        ]
        for key in dict.fromkeys(key for own in keys for key in own):
            schema = schema.append(pa.field(key, pa.string()))
        partitions = [
            reduce(operator.and_, (ds.field(k) == v for k, v in own.items()), ds.scalar(True))
            for own in keys
        ]
        files = [str(path.absolute()) for path in paths]
        dataset = ds.FileSystemDataset.from_paths(
            files, schema, ds.ParquetFileFormat(), LocalFileSystem(), partitions
        )
        limits.check_limit(name, dataset.count_rows(), limits.MAX_ROWS, "rows")
        return dataset.to_table().to_pandas(
            integer_object_nulls=True,
            date_as_object=False,
            maps_as_pydicts="lossy",
            split_blocks=True,
            self_destruct=True,
        )
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{name} is not readable Parquet ({error}); export it again.") from error


def unlike_parts(part: object, first: object) -> DataError:
    return DataError(
        f"{part} has another format or other columns than {first}, so they are no parts of one "
        "table; give each table by itself."
    )
