from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

import kgrec_dpao as kg
from kgrec_dpao.scoring.blend import Blend, FirstStage

PARTNERS = {"pasta": "sauce", "tea": "biscuit", "soap": "sponge"}
GOODS = pd.DataFrame(
    [
        (f"{kind}-{n}", f"{kind.title()} {n}", kind.title(), f"Brand {'ABCD'[n]}")
        for kind in (*PARTNERS, *PARTNERS.values(), "milk")
        for n in range(1 if kind == "milk" else 4)
    ],
    columns=["item", "title", "category", "brand"],
)


@cache
def grocer():
    """Weekly baskets of milk and one pair of partners. Customers have two of the pairs each.

    A customer keeps to a brand of each kind, and the two brands are unrelated. Some are guests.
    """
    rng, rows = np.random.default_rng(0), []
    for number in range(96):
        kinds = [*PARTNERS.items()]
        kinds.pop(2 - number // 32)
        for week in range(12):
            first, second = kinds[rng.integers(2)]
            items = "milk-0", f"{first}-{number // 4 % 4}", f"{second}-{number % 4}"
            user = "" if number % 16 == 14 else f"user-{number}"
            day = pd.Timestamp("2024-01-01") + pd.Timedelta(weeks=week)
            rows += [(f"o{number}-{week}", user, item, day) for item in items]
    return pd.DataFrame(rows, columns=["order_id", "user", "item", "time"])


@cache
def grocer_run(name):
    ckg = kg.build_ckg(grocer(), GOODS, repeats=True)
    return kg.train(ckg, name, **({"epochs": 2} if name == "bpr" else {}))


def blended(run):
    """An ``auto`` run in which the graph model has a say, whichever part validation chose."""
    scorer = getattr(run.scorer, "first_stage", run.scorer)
    if not isinstance(scorer, FirstStage):
        return run
    return kg.Run(replace(run.state, scorer=replace(scorer, lead="blend", blend=Blend())))
