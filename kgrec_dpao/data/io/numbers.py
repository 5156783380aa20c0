"""Numbers and prices. A column has one decimal mark throughout."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
from price_parser import Price

# What may stand around an amount and its currency, as in (5) for -5, in 5,- and in "5 kr."
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1, ",-": 1, ".-": 1, ".": 1}


def parse_numbers(text: pd.Series, decimal: str) -> pd.Series:
    """The number in each cell, or NaN. A currency and marks between thousands are allowed.

    >>> parse_numbers(pd.Series(["1.299,50 EUR", "-3", "soon"]), ",").tolist()
    [1299.5, -3.0, nan]
    """
    codes, distinct = pd.factorize(text)
    cells = pd.Series(distinct, dtype="str")
    is_plain = cells.str.fullmatch(
        rf"[-+]?(?:[0-9]+[{decimal}]?[0-9]*|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]{{1,2}})?"
    )
    numbers = np.empty(len(cells))
    numbers[is_plain] = cells[is_plain].str.replace(decimal, ".").astype(np.float64)
    numbers[~is_plain] = [parse_price(cell, decimal)[0] for cell in cells[~is_plain]]
    return pd.Series(numbers[codes], text.index, name=text.name)


def parse_price(cell: str, decimal: str) -> tuple[float, str | None]:
    """The amount and the currency of a cell that holds nothing else; otherwise NaN."""
    if len(cell) > 40 or not re.search(r"\d", cell):
        return np.nan, None
    # NFKC makes wide digits and every kind of space plain.
    cell = re.sub("['’%]", "", unicodedata.normalize("NFKC", cell)).replace("−", "-")
    price = Price.fromstring(cell, decimal_separator=decimal)
    if price.amount is None or price.amount_text is None:
        return np.nan, None
    # The library finds a price in any text, and drops the other mark wherever it stands.
    amount, currency = price.amount_text, price.currency or ""
    rest = cell.replace(amount, "", 1).replace(currency, "", 1).replace(" ", "")
    mark = "[, ]" if decimal == "." else "[. ]"
    is_grouped = re.fullmatch(
        rf"(\d*|[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}})([{decimal}]\d*)?", amount
    )
    is_code = re.fullmatch(r"[A-Za-z]-?\d+|\d+ ?[A-Za-z]", cell)  # Q1 is no price in quetzales
    if rest not in _SIGNS or not is_grouped or is_code:
        return np.nan, None
    return _SIGNS[rest] * float(price.amount), price.currency


def parse_integers(text: pd.Series) -> pd.Series | None:
    """The cells as exact 64-bit integers, or ``None`` unless all of them are."""
    try:
        return pd.Series(pa.array(text).cast(pa.int64()).to_numpy(), text.index, name=text.name)
    except pa.ArrowInvalid:
        return None
