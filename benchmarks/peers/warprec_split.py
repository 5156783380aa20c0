"""Hand our split to WarpRec unchanged, as data frames."""

import pandas as pd
from harness import Options, check_count
from warprec.data import Dataset


def load(options: Options, seen: list[str], held_out: str | None, with_kg: bool) -> Dataset:
    """A dataset that trains on, and masks, the parts `seen`, and evaluates on `held_out`."""

    def read(name: str, columns: tuple[str, ...] = ("user_id", "item_id")) -> pd.DataFrame:
        return pd.read_csv(options.split / f"{name}.tsv", sep="\t", names=columns, dtype="int64")

    counts = options.counts()
    train = pd.concat(map(read, seen), ignore_index=True)
    evaluation = read(held_out) if held_out else None
    triples = read("kg", ("head", "relation", "tail")) if with_kg else None
    catalogue = pd.DataFrame({"item_id": range(counts["items"])})
    dataset = Dataset(
        train,
        evaluation,
        # WarpRec drops items without training pairs unless a side table lists them. This one has
        # no features. It also makes WarpRec's item numbers ours, whichever parts are `seen`.
        side_data=catalogue,
        keep_unseen_items=True,
        cold_start="item",  # keeps the held-out pairs of those items; all items are still ranked
        knowledge_data=triples,
        knowledge_links=catalogue.assign(entity_id=catalogue["item_id"]),
    )

    matrix = dataset.train_set.get_sparse()
    check_count("users", matrix.shape[0], counts["users"])
    check_count("items", matrix.shape[1], counts["items"])
    check_count(f"{' and '.join(seen)} pairs", matrix.nnz, len(train))
    if evaluation is not None:
        check_count(f"{held_out} pairs", dataset.eval_set.get_sparse().nnz, len(evaluation))
    if triples is not None:
        check_count("triples", len(dataset.knowledge.get_triples()[0]), len(triples))
    return dataset
