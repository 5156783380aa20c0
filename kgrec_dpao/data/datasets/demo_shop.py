"""A synthetic shop with goods that run out and goods that last. Nothing in it is real."""

from collections.abc import Iterable
from itertools import product

import numpy as np
import pandas as pd

from kgrec_dpao.data.datasets.demo import people_names

CONSUMABLES = {
    "Dairy": ("milk", "yoghurt", "butter", "cheese"),
    "Bakery": ("bread", "rolls", "bagels", "crackers"),
    "Drinks": ("coffee", "tea", "juice", "cocoa"),
    "Cleaning": ("soap", "sponges", "detergent", "bin bags"),
    "Pets": ("cat food", "dog food", "litter", "bird seed"),
}
DURABLES = {
    "Kitchen": ("kettle", "toaster", "pan", "knife"),
    "Garden": ("spade", "hose", "rake", "planter"),
    "Tools": ("drill", "hammer", "saw", "wrench"),
    "Home": ("lamp", "rug", "mirror", "clock"),
    "Outdoors": ("tent", "torch", "flask", "backpack"),
}
_BRANDS = ("Acorn", "Bramble", "Clover", "Dune", "Ember", "Fern", "Gorse", "Heather")
_FIRST_DAY, _DAYS, _STAPLES = np.datetime64("2024-01-01"), 180, 5


def shop_tables(n_customers: int = 600) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Order lines (``user``, ``item``, ``order_date``) and the products' sheet.

    Customers keep to two categories of each kind of goods, and come every 10 or 14 days. Two in
    three are regulars, who restock their staples; the others try what they have not had. Nobody
    buys a durable twice.
    """
    rng = np.random.RandomState(0)  # its stream is frozen, so every machine agrees
    rows = [
        (f"{brand} {good}", category)
        for category, goods in (CONSUMABLES | DURABLES).items()
        for good, brand in product(goods, _BRANDS)
    ]
    sheet = pd.DataFrame(rows, columns=["title", "category"])
    sheet.insert(0, "item", sheet["title"].str.lower().str.replace(" ", "-"))
    popularity = rng.choice([1, 1, 2, 3, 8], len(sheet))

    def untried(categories: Iterable[str]) -> list[int]:
        """A customer's products of one kind, in the order in which they would try them."""
        is_liked = sheet["category"].isin(rng.choice([*categories], 2, replace=False))
        tickets = np.repeat(np.arange(len(sheet)), popularity * is_liked.to_numpy())
        return pd.unique(rng.permutation(tickets)).tolist()[::-1]

    lines = []
    for number, customer in enumerate(people_names(n_customers)):
        consumables, durables, gap = untried(CONSUMABLES), untried(DURABLES), rng.choice([10, 14])
        staples = [consumables.pop() for _ in range(_STAPLES)]
        for day in range(rng.randint(_DAYS // 2), _DAYS, gap):
            if number % 3 < 2:
                basket = [*rng.permutation(staples)[:2], *[consumables.pop()] * (day % 3 == 0)]
            else:
                basket = [consumables.pop(), consumables.pop()]
            lines += [(customer, item, _FIRST_DAY + day) for item in (*basket, durables.pop())]
    orders = pd.DataFrame(lines, columns=["user", "item", "order_date"])
    return orders.assign(item=sheet["item"].to_numpy()[orders["item"]]), sheet
