"""Which ratings are dislikes."""

import math

import pandas as pd

from kgrec_dpao.caller import option
from kgrec_dpao.data import notes
from kgrec_dpao.errors import DataError

_UNRATED_SHARE = 0.4  # of zeros, above which they mean "not rated", as at Goodreads
_COUNTS_SHARE = 2 / 3  # of values in the lower half, above which a long scale holds counts


def disliked_ratings(
    ratings: pd.Series | None, given: float | None, is_published: bool
) -> tuple[float | None, float | None]:
    """``EventRules.lowest_rating`` and ``min_rating``."""
    if ratings is None:
        return None, None
    if given is not None:
        if not (ratings >= given).any():
            raise DataError(
                f"No rating reaches {given:g}; the highest is {ratings.max():g}. "
                f"Lower {option('min_rating')}."
            )
        return None, float(given)
    override = f"{option('min_rating')} overrides this."
    if ratings.max() == 1 and ratings.min() < 1 and ratings.dropna().isin([-1, 0, 1]).all():
        notes.chose(f"The ratings are yes or no, so only 1 is a yes. {override}")
        return None, 1.0
    found = None if is_published else _dislike_range(ratings)
    if found is None:
        published, unusual = "a published or given split keeps them", "they are on no usual scale"
        why = published if is_published else unusual
        notes.chose(f"Every rating counts as a positive, as {why}. {override}")
        return None, None
    notes.chose(f"A rating below {found[1]:g}, the middle of the scale, is a dislike. {override}")
    return found


def _dislike_range(ratings: pd.Series) -> tuple[float, float] | None:
    """The bottom and the middle of the ratings' scale, or None if they are on none.

    >>> _dislike_range(pd.Series([4, 5])), _dislike_range(pd.Series([0, 7, 8, 10]))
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
