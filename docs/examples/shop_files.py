"""Writes the exports of a made-up shop into ./datasets, for the tutorial."""

from pathlib import Path

from kgrec_dpao.data.datasets.demo_shop import shop_tables

orders, products = shop_tables()
orders = orders.rename(columns={"user": "customer", "item": "sku"}).sort_values(
    ["order_date", "customer"]
)
orders.insert(0, "order_id", 1001 + orders.groupby(["order_date", "customer"]).ngroup())
products = products.rename(columns={"item": "sku"})
products["brand"] = products["title"].str.split().str[0]
products["price"] = 1.5 + products.index // 16 * 2 + products.index % 8 / 2
is_today = orders["order_date"] == orders["order_date"].max()

Path("datasets").mkdir(exist_ok=True)
tables = {"orders": orders[~is_today], "products": products, "today": orders[is_today]}
for name, table in tables.items():
    table.to_csv(f"datasets/{name}.csv", index=False)
    print(f"datasets/{name}.csv has {len(table):,} rows: {', '.join(table.columns)}")
