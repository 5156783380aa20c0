"""The KGAT layout: lines of numbers, with optional lists that give each number's original id."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kgrec_dpao.data import notes
from kgrec_dpao.data.ids import as_ids, as_text, distinct_ids
from kgrec_dpao.data.io.files import read_text
from kgrec_dpao.errors import DataError


def read_kgat(files: dict[str, Path]) -> dict[str, pd.DataFrame]:
    """The tables in a folder, given its files by lower-case name."""
    users, items, entities, relations = (
        _Names(files.get(f"{kind}_list.txt")) for kind in ("user", "item", "entity", "relation")
    )
    tables = {
        role: _read_pairs(files[name], users, items)
        for role, name in {
            "interactions": "train.txt",
            "valid": "valid.txt",
            "test": "test.txt",
        }.items()
        if name in files
    }
    if kg := files.get("kg_final.txt") or files.get("kg_final.txt.zip"):
        tables["triples"] = _read_triples(kg, entities, relations)
    # Items are the first entities. Without their list, only the training file may say which.
    if items.path:
        item_ids, numbers = items.names.array, items.names.index.to_numpy()
    else:
        item_ids = distinct_ids([tables["interactions"]["item"]])
        numbers = item_ids.astype(np.int64).to_numpy()
    as_entities = entities.names.reindex(numbers).fillna(pd.Series(numbers, numbers).astype("str"))
    tables["links"] = pd.DataFrame({"item": item_ids, "entity": as_entities.array})
    return tables


class _Names:
    """The original id of each number; without a list, the number itself."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.names = _read_list(path) if path else pd.Series([], dtype="str")

    def of(self, numbers: pd.Series, source: Path) -> pd.Categorical:
        if self.path is None:
            return as_ids(numbers).array
        positions = self.names.index.get_indexer(numbers)
        if (positions < 0).any():
            row = positions.argmin()
            raise DataError(
                f"{source}, line {numbers.index[row]}: {numbers.iloc[row]} is not in "
                f"{self.path.name}; use the list that belongs to this file, or remove the list."
            )
        return pd.Categorical.from_codes(positions, pd.Index(self.names))


def _read_lines(path: Path) -> pd.Series:
    """The lines that hold anything, indexed by their numbers."""
    lines = pd.Series(read_text(path).split("\n"), dtype="str")
    lines = as_text(lines.set_axis(lines.index + 1))
    if (lines == "").all():
        raise DataError(f"{path} is empty; get it again, or remove it.")
    return lines[lines != ""]


def _read_numbers(path: Path, pattern: str, expected: str) -> pd.Series:
    """Every number in the file, indexed by its line."""
    lines = _read_lines(path)
    # Spelled out, since pandas leaves Arrow's quick matcher for a pattern with \s.
    pattern = pattern.replace("N", "[0-9]{1,18}").replace(" ", "[ \t]+")
    _require(lines.str.fullmatch(pattern), lines, path, expected)
    rows = pc.ascii_split_whitespace(pa.array(lines, pa.large_string()))
    numbers = pc.list_flatten(rows).cast(pa.int64()).to_numpy()
    return pd.Series(numbers, lines.index.repeat(pc.list_value_length(rows).to_numpy()))


def _require(fits: pd.Series, lines: pd.Series, path: Path, expected: str) -> None:
    if not fits.all():
        line = fits.idxmin()
        raise DataError(
            f"{path}, line {line}: expected {expected}, but found {lines[line][:60]!r}; "
            "correct or remove the line."
        )


def _read_pairs(path: Path, users: _Names, items: _Names) -> pd.DataFrame:
    numbers = _read_numbers(path, "N( N)*", "a user's number and then its items' numbers")
    is_user = np.diff(numbers.index, prepend=0) > 0
    owners = numbers[is_user].iloc[is_user.cumsum()[~is_user] - 1]
    notes.dropped(is_user.sum() - owners.index.nunique(), f"users with no item in {path.name}")
    return pd.DataFrame({"user": users.of(owners, path), "item": items.of(numbers[~is_user], path)})


def _read_triples(path: Path, entities: _Names, relations: _Names) -> pd.DataFrame:
    numbers = _read_numbers(path, "N N N", "three numbers: head, relation and tail")
    return pd.DataFrame(
        {
            "head": entities.of(numbers.iloc[0::3], path),
            "relation": relations.of(numbers.iloc[1::3], path),
            "tail": entities.of(numbers.iloc[2::3], path),
        }
    )


def _read_list(path: Path) -> pd.Series:
    """Distinct original ids, indexed by number. An id may hold spaces or be empty."""
    lines = _read_lines(path)
    header = lines[lines.str.match(r"org_id\s", case=False)].head(1)
    lines = lines.drop(header.index)
    third_column = r"\s+\S+" if header.str.split().str.len().eq(3).any() else ""
    listed = lines.str.extract(rf"^(?:(.*\S)\s+)?([0-9]{{1,18}}){third_column}$")
    if third_column and listed[1].isna().any():
        # Yelp2018 runs the number and the third column together: its rows count from 0.
        rows = pd.Series(np.arange(len(lines)), lines.index).astype("str")
        first, second = (lines.str.split(n=1).str.get(column) for column in (0, 1))
        if second.eq(rows + first).all():
            listed = pd.DataFrame({0: first, 1: rows})
    _require(listed[1].notna(), lines, path, "an id and its number")
    numbers = listed[1].astype(np.int64)
    _require(~numbers.duplicated(), lines, path, "a number that no earlier line has")
    names = listed[0].fillna("").astype("str")
    unusable = (names == "") | names.duplicated(keep="last")
    return names.mask(unusable, names + "#" + listed[1]).set_axis(numbers.to_numpy())
