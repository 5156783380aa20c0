"""Hand our split to RecBole unchanged, as atomic files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from harness import MODEL_NAMES, PARTS, WITH_KG, Options, check_count
from recbole.config import Config
from recbole.data import create_dataset, data_preparation

DATASET = "split"


class AtomicSplit:
    """The split, written under `data_path` in RecBole's format."""

    def __init__(self, options: Options, data_path: Path) -> None:
        self._counts = options.counts()
        self._folder = data_path / DATASET
        self._folder.mkdir()
        self._columns: dict[str, list[str]] = {}
        self._rows: dict[str, int] = {}

        pairs = [
            self._copy(options.split / f"{part}.tsv", f"{part}.inter", ["user_id", "item_id"])
            for part in PARTS
        ]
        for side, ids in zip(("user", "item"), np.concatenate(pairs).T, strict=True):
            count = self._counts[f"{side}s"]
            # A table of ids keeps those without interactions, but costs a join per batch.
            if len(np.unique(ids)) < count:
                self._write(side, [f"{side}_id"], (f"{i}\n" for i in range(count)))

        if MODEL_NAMES[options.model] in WITH_KG:
            kg = self._copy(options.split / "kg.tsv", "kg", ["head_id", "relation_id", "tail_id"])
            # RecBole misnumbers entities if a link names one that is in no triple.
            entities = np.unique(kg[:, [0, 2]])
            linked = entities[entities < self._counts["items"]]
            self._write("link", ["item_id", "entity_id"], (f"{i}\t{i}\n" for i in linked))

    def config(self) -> dict[str, Any]:
        """The settings that make RecBole read these files, with no filtering or splitting."""
        return {
            "data_path": str(self._folder.parent),
            "benchmark_filename": list(PARTS),
            "load_col": self._columns,
        }

    def loaders(self, config: Config) -> tuple[Any, Any, Any]:
        """RecBole's own training, validation and test loaders, checked against the split."""
        dataset = create_dataset(config)
        loaders = data_preparation(config, dataset)
        check_count("users", dataset.user_num - 1, self._counts["users"])  # id 0 is padding
        check_count("items", dataset.item_num - 1, self._counts["items"])
        for part, loader in zip(PARTS, loaders, strict=True):
            check_count(f"{part} pairs", len(loader._dataset), self._rows[f"{part}.inter"])
        if "kg" in self._rows:
            check_count("triples", len(dataset.kg_feat), self._rows["kg"])
        return loaders

    def _copy(self, source: Path, suffix: str, columns: list[str]) -> np.ndarray:
        self._write(suffix, columns, [source.read_text()])
        table = np.loadtxt(source, dtype=np.int64, ndmin=2)
        self._rows[suffix] = len(table)
        return table

    def _write(self, suffix: str, columns: list[str], lines: Iterable[str]) -> None:
        self._columns[suffix.rpartition(".")[2]] = columns
        with (self._folder / f"{DATASET}.{suffix}").open("w") as file:
            file.write("\t".join(f"{column}:token" for column in columns) + "\n")
            file.writelines(lines)
