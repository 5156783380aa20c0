"""Which ratings are dislikes, when nobody says."""

import math

import pandas as pd

_UNRATED_SHARE = 0.4  # of zeros, above which they mean "not rated", as at Goodreads
_COUNTS_SHARE = 2 / 3  # of values in the lower half, above which a long scale holds counts


def is_yes_or_no(ratings: pd.Series) -> bool:
    return ratings.max() == 1 and ratings.min() < 1 and ratings.dropna().isin([-1, 0, 1]).all()


def dislike_range(ratings: pd.Series) -> tuple[float, float] | None:
    """The bottom and the middle of the ratings' scale, or None if they are on none.

    >>> dislike_range(pd.Series([4, 5])), dislike_range(pd.Series([0, 7, 8, 10]))
    ((1.0, 3.0), (0.0, 5.0))
    """
    ratings = ratings.dropna()
    highest = ratings.quantile(0.99, "higher")  # a mistyped 55 does not stretch the scale
    if not 0 < highest <= 100:
        return None
    top = math.ceil(highest) if highest <= 7 else next(n for n in (10, 20, 100) if highest <= n)
    if ratings.min() < -top / 2:
        return -float(top), 0.0
    has_zero = 0 < (ratings == 0).mean() <= _UNRATED_SHARE or ratings.between(0, 1).all()
    bottom = 0.0 if has_zero else min(1.0, float(ratings[ratings > 0].min()))
    middle = (bottom + top) / 2
    if top > 5 and (ratings[ratings >= bottom] < middle).mean() > _COUNTS_SHARE:
        return None
    return bottom, middle
