"""Related tables give the graph that their merge would, or a message."""

import logging
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.errors import DataError, UsageError

pytestmark = pytest.mark.slow
# Every kind of id counts from 1, so that a wrong key would match too.
LINES = "id,order_id,product_id,quantity\n1,1,1,2\n2,1,2,1\n3,2,3,1\n4,3,1,1\n5,4,4,1\n"
ORDERS = """id,customer_id,created_at,status,total
1,1,2024-01-01,paid,9
2,2,2024-01-02,paid,9
3,3,2024-01-03,paid,9
4,1,2024-01-04,cancelled,9
"""
CUSTOMERS = "customer_id,town,created_at\n1,Oslo,2020-01-01\n2,Bonn,2020-01-01\n3,Oslo,2021-01-01\n"
PRODUCTS = "product_id,name,aisle_id,weight\n1,Tea,2,5\n2,Pot,1,5\n3,Mug,1,5\n4,Hoe,3,5\n"
AISLES = "id,name,department_id\n1,crockery,2\n2,drinks,2\n3,tools,1\n"
DEPARTMENTS = "id,name\n1,garden\n2,kitchen\n"
PAIRS = [["1", "1"], ["1", "2"], ["2", "3"], ["3", "1"], ["1", "4"]]


@pytest.fixture
def shop(file):
    tables = {
        "lines": LINES,
        "orders": ORDERS,
        "customers": CUSTOMERS,
        "products": PRODUCTS,
        "aisles": AISLES,
        "departments": DEPARTMENTS,
    }
    return [file(content, f"{name}.csv") for name, content in tables.items()]


def test_chains_join_in_any_order_and_without_a_warning(shop, read):
    lines, *others = shop
    result = read(lines, join=others[::-1])
    assert (result.pairs, result.warnings) == (PAIRS, "")
    assert result.log["time"].dt.day.tolist() == [1, 1, 2, 3, 4]
    assert result.log["weight"].tolist() == [2, 1, 1, 1, 1]  # and not the products' own
    assert result.log["is_void"].tolist() == [False] * 4 + [True]
    assert "value" not in result.log  # an order's total is not each line's
    assert result.inputs.labels["1"] == "Tea"
    assert result.triples >= {
        ("1", "aisle", "aisle=drinks"),
        ("1", "department", "department=kitchen"),
        ("aisle=tools", "department", "department=garden"),
        ("2", "town", "town=Bonn"),
    }
    assert not any("_id" in relation for _, relation, _ in result.triples)
    rates = [note for note in result.noted.choices if note.startswith("Joined")]
    assert len(rates) == 5
    assert all("(100.0%)" in note for note in rates)


@pytest.mark.parametrize(
    "tables",
    [
        {"interactions": ["orders.csv", "lines.csv"]},
        {"interactions": "orders.csv", "join": "lines.csv"},
        {"interactions": "lines.csv", "join": ["early.csv", "late.csv"]},
    ],
)
def test_orders_and_lines_join_however_they_are_given(shop, read, file, tables):
    header, *rows = ORDERS.replace("id,", "order_id,", 1).splitlines(keepends=True)
    file(header + "".join(rows[:3]), "early.csv")
    file(header + "".join(rows[2:]), "late.csv")
    assert read(**tables).pairs == PAIRS


def test_the_sheets_of_a_workbook_join_by_their_names(shop):
    with pd.ExcelWriter("shop.xlsx") as book:
        for name in shop:
            pd.read_csv(name).to_excel(book, sheet_name=Path(name).stem.title(), index=False)
    lines, *others = (f"shop.xlsx#{Path(name).stem}" for name in shop)
    clean = kg.build_ckg(shop[0], join=shop[1:], split="none").fingerprint
    assert kg.build_ckg(lines, join=others, split="none", save_spec="s.yaml").fingerprint == clean
    assert kg.build_ckg(spec="s.yaml", split="none").fingerprint == clean


def test_two_keys_that_match_alike_are_the_user_s_choice(read):
    log = pd.DataFrame({"user": "u", "item": ["a", "b"], "from": ["Ry", "Ås"], "to": ["Ås", "Ry"]})
    with pytest.raises(DataError, match="as well by 'from' = 'town' as by 'to'"):
        read(log, join=pd.DataFrame({"town": ["Ry", "Ås"], "land": ["DK", "NO"]}))


def test_a_look_up_table_beside_the_items_is_no_table_of_items(shop, read):
    result = read("user,item\nu,1\nu,2\n", items=["products.csv", "aisles.csv"])
    assert {("1", "aisle", "aisle=drinks"), ("4", "aisle", "aisle=tools")} <= result.triples


def test_the_key_is_the_column_that_matches(read):
    lines = pd.DataFrame({"order_id": ["#A-1", "#A-2"], "sku": ["a", "b"]})
    orders = pd.DataFrame({"order_id": [7, 8], "label": ["#A-2", "#A-1"], "user": ["v", "u"]})
    assert read(lines, join=orders).pairs == [["u", "a"], ["v", "b"]]


def test_a_key_with_gaps_joins_as_pandas_writes_it(shop, read):
    items = "item,aisle_id\na,1.0\nb,\nc,3.0\n"
    assert {"aisle=crockery", "aisle=tools"} <= read(items=items, join="aisles.csv").tails


def test_small_numbers_need_a_name_or_the_user_s_word(read):
    lines = pd.DataFrame({"sale": [1, 2], "item": [2, 1]})
    orders = pd.DataFrame({"id": [1, 2], "user": ["u", "v"]})
    with pytest.raises(DataError, match=r"shares no key.*join_on"):
        read(lines, join=orders)
    assert read(lines, join=orders, join_on={"sale": "id"}).pairs == [["u", "2"], ["v", "1"]]
    with pytest.raises(UsageError, match="No join is by 'sail'"):
        read(lines, join=orders, join_on={"sale": "id", "sail": "id"})


def test_the_person_behind_several_customer_numbers_is_the_user(shop, read, file):
    people = file("customer_id,customer_unique_id,town\n1,ann,Oslo\n2,bo,Bonn\n3,ann,Oslo\n")
    result = read("lines.csv", join=["orders.csv", people])
    assert result.log["user"].tolist() == ["ann", "ann", "bo", "ann", "ann"]
    assert result.triples == {("ann", "town", "town=Oslo"), ("bo", "town", "town=Bonn")}


def test_variants_have_what_their_products_have(read, file):
    variants = "sku,product_id,title,price\na,1,Small,\nb,1,Large,9\nc,2,Small,\n"
    products = file("id,title,vendor,price\n1,Hat,Oak,5\n2,Cap,Elm,7\n", "products.csv")
    result = read(items=variants, join=products)
    assert result.inputs.labels == {"a": "Hat", "b": "Hat", "c": "Cap"}
    assert result.triples >= {
        ("b", "vendor", "vendor=Oak"),
        ("a", "price", "price=5"),
        ("b", "price", "price=9"),
        ("product_id=2", "vendor", "vendor=Elm"),
    }


def test_a_table_that_could_join_the_log_or_the_items_joins_the_items(read, file):
    brands, products = file("brand_id,brand\n1,Oak\n"), file("sku,brand_id\na,1\nb,1\n")
    assert read("user,sku,brand_id\nu,a,1\nu,b,1\n", join=[brands, products]).tails == {"brand=Oak"}


def test_lines_without_any_orders_are_no_quiet_night(shop, file):
    run = kg.train(kg.build_ckg(shop[0], join=shop[1], split="none", save_spec="s.yaml"), "pop")
    file(ORDERS.partition("\n")[0], "orders.csv")
    with pytest.raises(DataError, match=r"orders\.csv has no rows"):
        run.update("lines.csv", spec="s.yaml")


def test_a_log_of_variants_reaches_a_catalogue_of_products(read, file):
    log, variants = "user,variant_id\nu,11\nv,13\n", "variant_id,product_id\n11,1\n12,1\n13,2\n"
    result = read(log, items="product_id,brand\n1,Oak\n2,Elm\n", join=file(variants))
    assert result.pairs == [["u", "1"], ["v", "2"]]


def test_attributes_of_a_few_users_are_no_poor_join(shop, read, file):
    result = read("lines.csv", join=["orders.csv", file("customer_id,age\n2,old\n")])
    assert (result.triples, result.warnings) == ({("2", "age", "age=old")}, "")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("orders", ORDERS + "2,3,2024-01-05,paid,9\n", "line 6: the id '2'.*multiply rows"),
        ("products", PRODUCTS + "1,Tee,2,5\n", "line 6: the product_id '1'.*multiply rows"),
        ("orders", ORDERS.replace("\n", "\n0").rstrip("0"), r"Only 0 of the 5 .*'1' is not among"),
        ("aisles", "id,name,department_id\n3,tools,1\n", r"Only 1 of the 4 .*\(25.0%\)"),
        ("orders", ORDERS.replace("\n3,", "\n9,"), "lines.csv, line 5: the order_id '3' is not in"),
    ],
)
def test_a_join_that_would_multiply_or_lose_rows_stops(shop, read, file, name, content, message):
    file(content, f"{name}.csv")
    with pytest.raises(DataError, match=message):
        read(shop[0], join=shop[1:])


def test_a_spec_holds_the_joins_for_builds_and_updates(shop, file, kgrec, caplog):
    ckg = kg.build_ckg(shop[0], join=shop[1:], split="none", save_spec="shop.yaml")
    for tables in ({}, {"interactions": shop[0], "join": shop[:0:-1]}):
        assert kg.build_ckg(spec="shop.yaml", split="none", **tables).fingerprint == ckg.fingerprint
    kg.train(ckg, "pop").save("run")

    Path("new").mkdir()
    lines = file("id,order_id,product_id,quantity\n6,5,5,1\n", "new/lines.csv")
    orders = file(ORDERS.splitlines()[0] + "\n5,2,2024-01-05,paid,9\n", "new/orders.csv")
    products = file(PRODUCTS + "5,Rake,3,5\n", "new/products.csv")
    stale = kgrec("update", "run", "--interactions", lines, "--spec", "shop.yaml", "--out", "bad")
    assert "Only 0 of the 1 rows" in stale.stderr
    caplog.clear()
    flags = "--interactions", lines, "--join", orders, products, "--spec", "shop.yaml"
    assert kgrec("update", "run", *flags, "--out", "next").exit_code == 0
    assert not [record for record in caplog.records if record.levelno > logging.INFO]
    guessed = kg.load_run("run").update([orders, lines], items=products, join=shop[-2:])
    for run in (kg.load_run("next"), guessed):
        assert run.recommend(["2"], where="department=garden")["item"].tolist() == ["4"]
        assert run.recommend(["3"], where="aisle=tools")["item"].tolist() == ["5", "4"]


def test_the_manual_s_example(kgrec):
    root = Path(__file__).parents[2]
    page = (root / "docs" / "shops.md").read_text()
    folder, command = re.search(r"```sh\ncd (.*?)\nkgrec (.*?)```", page, re.DOTALL).groups()
    shutil.copytree(root / folder, ".", dirs_exist_ok=True)
    shown = kgrec(*command.replace("\\", "").split()).stderr
    assert re.search(r"```text\n(.*)", page)[1] in shown
    assert "Warning" not in shown
