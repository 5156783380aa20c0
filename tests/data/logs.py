"""Small logs written on one line, and what a graph makes of them."""

from collections import Counter

import numpy as np
import pandas as pd


def log_of(header, rows):
    """``log_of("item day", "a,1 b,2")``. The user is ``u`` unless named; days are of March."""
    log = pd.DataFrame([row.split(",") for row in rows.split()], columns=header.split())
    if "day" in log:
        log["day"] = pd.Timestamp("2024-02-29") + pd.to_timedelta(log["day"].astype(int), "D")
    return log if "user" in log else log.assign(user="u")


def bought(ckg):
    """The units of each item among the graph's targets."""
    events, units = ckg.unsplit().known_events().with_role("target"), Counter()
    amounts = np.ones(len(events)) if events.weights is None else events.weights
    for item, amount in zip(ckg.items.ids(events.items), amounts, strict=True):
        units[item] += amount
    return dict(units)
