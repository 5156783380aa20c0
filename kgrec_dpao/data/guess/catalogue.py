"""Which columns of a log describe the item, as the description on an invoice line does."""

import re

import numpy as np
import pandas as pd

from kgrec_dpao.data.guess.roles import DESCRIPTION, RATING, TIME, TITLE, USER, WEIGHT
from kgrec_dpao.data.io.columns import name_key
from kgrec_dpao.data.io.spec import TableSpec

_OF_THE_EVENT = (
    r"(order(?!item)|invoice|transaction|session|review|basket|cart|payment|ship|billing|user"
    r"|customer|visitor).*|comment|summary|id|index|unnamed\d+|.*(total|status)"
)
_LEAST_DEPENDENCE = 0.7
_LEAST_REPEATS = 10  # a smaller log shows dependence by chance


def candidate_columns(spec: TableSpec) -> list[str]:
    """The unused columns, less those whose names show that they are about the user or the event."""
    return [
        column.name
        for column in spec.columns
        if column.role == "ignore"
        and not re.fullmatch(_OF_THE_EVENT, name_key(column.name))
        and not any(role.recognises(column.name) for role in (USER, RATING, WEIGHT, TIME))
    ]


def describes_items(
    values: pd.Series, users: np.ndarray, items: np.ndarray, is_asked: bool
) -> bool:
    """Whether the item predicts the value, and better than the user does.

    If the user ``is_asked`` for the log to be the catalogue, a column counts until shown not to.
    """
    codes = pd.factorize(values)[0]
    (by_item, n_repeats), (by_user, _) = _dependence(codes, items), _dependence(codes, users)
    is_named = any(
        role.recognises(str(values.name))
        for role in (
            TITLE,
            DESCRIPTION,
        )
    )
    if n_repeats < _LEAST_REPEATS and not is_asked:
        return False
    if n_repeats == 0:
        return is_named or by_user < _LEAST_DEPENDENCE
    if codes.max() == 0:  # one value for all says nothing about any item
        return is_named and is_asked
    return by_item >= _LEAST_DEPENDENCE and (by_item > by_user or is_named)


def _dependence(codes: np.ndarray, groups: np.ndarray) -> tuple[float, int]:
    """Goodman and Kruskal's lambda, and the number of rows that it rests on.

    It is the share of wrong guesses that knowing the group saves. Each group's first row is
    left out, since it would always be guessed right.
    """
    counts = pd.DataFrame({"group": groups, "code": codes}).value_counts(sort=False)
    n_repeats = len(codes) - counts.index.get_level_values("group").nunique()
    if n_repeats == 0:
        return 0.0, 0
    errors_within = (len(codes) - counts.groupby("group").max().sum()) / n_repeats
    errors_overall = (len(codes) - np.bincount(codes).max()) / (len(codes) - 1)
    return (1 - errors_within / errors_overall if errors_overall else 0.0), n_repeats
