"""What text costs at build time, for a large synthetic catalogue.

    python benchmarks/large_text.py [--items 1000000]

Titles are a brand, a product line and some words of a category. The recall is that of the
approximate neighbours against an exact search for a sample of items, counting a neighbour that is
as near as the exact one in its place.
"""

import argparse
import time

import numpy as np
import pandas as pd
from common import print_table

from kgrec_dpao.features.encoder import SIMILAR_TEXT, Content, ItemEncoder
from kgrec_dpao.features.neighbours import search
from kgrec_dpao.machine import peak_megabytes


def synthetic_titles(n_items: int, rng: np.random.Generator) -> pd.Series:
    lines = rng.integers(n_items // 40, size=n_items)
    words = 30 * (lines % 300)[:, None] + (30 * rng.random((n_items, 6)) ** 2).astype(int)
    titles = (
        f"brand{line % 2000} line{line} w{' w'.join(map(str, own))}"
        for line, own in zip(lines.tolist(), words.tolist(), strict=True)
    )
    return pd.Series(titles, index=map(str, range(n_items)), dtype="str")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    titles = synthetic_titles(parser.parse_args().items, np.random.default_rng(0))
    start = time.process_time()
    encoder, items = ItemEncoder.fit(
        Content({"title": titles}, {}), titles.index, len(titles), False
    )
    encoded = time.process_time()
    pairs = encoder.neighbours(items)[SIMILAR_TEXT]
    seconds, peak = (encoded - start, time.process_time() - encoded), peak_megabytes()

    fifth = search(items.keywords[:200], items.keywords, 6).cosines[:, -1]  # the first is itself
    own = pairs[pairs[:, 0] < 200]
    cosines = (items.keywords[own[:, 0]] * items.keywords[own[:, 1]]).sum(axis=1)
    recall = (cosines >= fifth[own[:, 0]] - 1e-6).sum() / (5 * 200)
    print_table(
        ["Items", "Triples", "CPU seconds to encode", "To link", "Peak MB", "Recall"],
        [[*(f"{x:,.0f}" for x in (len(titles), len(pairs), *seconds, peak)), f"{recall:.2f}"]],
    )


if __name__ == "__main__":
    main()
