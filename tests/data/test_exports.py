"""Shops' and warehouses' exports give what a tidy table would."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

import kgrec_dpao as kg
from kgrec_dpao.errors import DataError

pytestmark = pytest.mark.slow
SHOPIFY_ORDERS = """\
Name,Email,Financial Status,Paid at,Created at,Lineitem quantity,Lineitem name,Lineitem price,\
Lineitem sku,Cancelled at,Id
#1,a@x.example,paid,2024-01-03,2024-01-01,1,Hat - S,5.00,HAT-S,,71
#1,,,,,2,Hat - L,6.00,HAT-L,,
#2,b@x.example,refunded,2024-01-03,2024-01-02,1,Cap,7.00,CAP,,72
#2,b@x.example,,,2024-01-02,1,Hat - S,5.00,HAT-S,,
"""
SHOPIFY_PRODUCTS = """\
Handle,Title,Vendor,Tags,Option1 Name,Option1 Value,Variant SKU,Variant Price,\
Variant Compare At Price,Image Src
hat,Hat,Oak,"wool, warm",Size,S,HAT-S,5.00,8.00,https://x.example/1.jpg
hat,,,,,L,HAT-L,6.00,,
hat,,,,,,,,,https://x.example/2.jpg
cap,Cap,Elm,,Title,Default Title,CAP,7.00,,
"""
WOO_PRODUCTS = r"""ID,Type,SKU,Name,Regular price,Categories,Parent,Upsells
1,variable,,Hat,,"Hats\, Caps, Gifts",,id:4
2,variation,a,Hat - S,5,,id:1,
3,variable,scarf,Scarf,,Winter,,
4,variation,b,Scarf - Red,6,,scarf,
5,simple,c,Pin,1,Gifts,,"a, id:4"
"""
FEED = """<?xml version="1.0" encoding="ISO-8859-1"?>
<{root} xmlns:g="http://base.google.com/ns/1.0"><title>Shop</title>{open}
<{row}><g:id>a</g:id><title>Thé &amp; pot</title><g:title>Thé &amp; pot</g:title>
  <link href="https://x.example/a"/><g:price>5.00 EUR</g:price><g:color>red/blue</g:color>
  <g:availability>in stock</g:availability><g:product_type>Tea, green</g:product_type>
  <g:product_type>Gifts</g:product_type><g:shipping><g:price>1 EUR</g:price></g:shipping></{row}>
<{row}><g:id>b</g:id><title><![CDATA[Mug <3]]></title>
  <g:availability>in_stock</g:availability></{row}>
{close}</{root}>"""
ROWS = pd.DataFrame({"item_id": ["5", "6", "5", "7"], "user_id": ["1", "1", "2", "3"]})
PAIRS = ROWS[["user_id", "item_id"]].to_numpy().tolist()


def test_shopify_s_further_lines_and_variants_have_their_first_row_s_cells(read):
    result = read(SHOPIFY_ORDERS, items=SHOPIFY_PRODUCTS)
    log = result.log
    assert result.warnings == ""
    assert log["user"].tolist() == ["a@x.example"] * 2 + ["b@x.example"] * 2
    assert log["time"].dt.day.tolist() == [1, 1, 2, 2]
    assert log["is_void"].tolist() == [False, False, True, True]
    assert (log["value"].tolist(), log["basket"].nunique()) == ([5, 12, 7, 5], 2)
    assert result.inputs.labels == {"HAT-S": "Hat", "HAT-L": "Hat", "CAP": "Cap"}
    large = {tail for head, _, tail in result.triples if head == "HAT-L"}
    assert large == {
        *("handle=hat", "vendor=Oak", "tags=wool", "tags=warm"),
        *("option1 value=L", "variant price=6"),
    }


def test_a_sorted_export_and_an_empty_one_beside_it_change_nothing(read, file):
    header, *rows = SHOPIFY_ORDERS.splitlines(keepends=True)
    kg.build_ckg(file(SHOPIFY_ORDERS), split="none", save_spec="shop.yaml")
    again = read([header, header + "".join(rows[::-1])], spec="shop.yaml")
    assert again.pairs[::-1] == read(SHOPIFY_ORDERS).pairs


def test_woocommerce_s_customer_0_is_nobody(read):
    log = "Order Number,Order Status,Order Date,Customer ID,SKU\n" + "".join(
        f"{n},wc-completed,2024-01-0{n + 1},{n},a\n" for n in range(3)
    )
    assert "0" not in read(log).log["user"].tolist()
    assert "0" in read(log, guest_id="none").log["user"].tolist()


@pytest.mark.parametrize("number", ["7", ""])
def test_any_shop_s_further_lines_belong_to_their_order(read, number):
    log = f"Order ID,Customer,Date,SKU\n7,u,2024-01-01,a\n{number},,,b\n8,v,2024-01-02,a\n"
    assert read(log).pairs == [["u", "a"], ["u", "b"], ["v", "a"]]


def test_woocommerce_s_variations_stand_in_for_their_parents(read):
    result = read(items=WOO_PRODUCTS)
    assert (list(result.inputs.listed_items), result.warnings) == (["a", "b", "c"], "")
    assert result.triples >= {
        ("a", "categories", "categories=Hats, Caps"),
        ("b", "categories", "categories=Winter"),
        *(("a", "upsells", "b"), ("c", "upsells", "a"), ("c", "upsells", "b")),
    }
    by_number = read("user,item\nu,1\nu,4\nu,5\n", items=WOO_PRODUCTS)
    assert {("1", "upsells", "4"), ("5", "upsells", "2")} <= by_number.triples


@pytest.mark.parametrize("form", ["jsonl", "page", "csv", "parquet", "frame"])
@pytest.mark.parametrize("item_col", [None, "lines", "lines.sku"])
def test_each_record_of_an_array_is_a_row(read, file, form, item_col):
    lines = [{"id": n, "name": "Box", "sku": sku, "quantity": n} for n, sku in enumerate("ab", 1)]
    orders = [
        {"id": n, "user": user, "lines": own}
        for n, (user, own) in enumerate({"w": [], "u": lines, "v": lines[1:]}.items())
    ]
    frame = pd.DataFrame(orders)
    frame.to_parquet("log.parquet")
    source = {
        "jsonl": file("\n".join(map(json.dumps, orders)), "log.jsonl"),
        "page": file(json.dumps({"orders": orders}, indent=1), "log.json"),
        "csv": file(frame.to_csv(index=False)),
        "parquet": "log.parquet",
        "frame": frame,
    }[form]
    result = read(source, item_col=item_col)
    assert result.pairs == [["u", "a"], ["u", "b"], ["v", "b"]]
    assert result.log["weight"].tolist() == [1, 2, 2]


def test_ga4_s_users_are_its_visitors_and_an_error_names_the_line(read, file):
    event = {"event_name": "purchase", "event_date": "20240101", "user_id": None}
    event |= {"event_timestamp": "1704067200000000", "user_pseudo_id": "1.2"}
    items = [[{"item_id": "a", "item_name": "A"}] * 2, [{"item_id": "", "item_name": "B"}]]
    log = file("\n".join(json.dumps(event | {"items": own}) for own in items), "events.json")
    with pytest.raises(DataError, match=r"events\.json, line 2: the item id is empty"):
        read(log)
    assert read(log, skip_bad_rows=True).pairs == [["1.2", "a"]] * 2


@pytest.mark.parametrize(
    "tags",
    [
        {"root": "rss", "row": "item", "open": "<channel>", "close": "</channel>"},
        {"root": "feed", "row": "entry", "open": "", "close": ""},
        {"root": "shop", "row": "artikel", "open": "", "close": ""},
    ],
)
def test_a_feed_in_xml(read, file, tags):
    result = read(items=file(FEED.format(**tags).encode("latin-1"), "feed.xml"))
    assert (result.inputs.labels, result.warnings) == ({"a": "Thé & pot", "b": "Mug <3"}, "")
    assert result.tails == {
        *("price=5", "color=red", "color=blue", "availability=in stock"),
        *("product_type=Tea, green", "product_type=Gifts"),
    }


@pytest.mark.parametrize("entity", ['"&b;&b;"', 'SYSTEM "other.txt"'])
def test_xml_s_entities_are_refused(read, file, entity):
    file("b", "other.txt")
    text = f'<!DOCTYPE r [<!ENTITY b "b"><!ENTITY a {entity}>]><r><item><id>&a;</id></item></r>'
    with pytest.raises(DataError, match="entities are disabled"):
        read(items=file(text, "feed.xml"))


def save(rows, path, form):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if form == "parquet":
        rows.to_parquet(path, index=False)
    elif form == "json":
        rows.to_json(path, orient="records", lines=True)
    else:
        Path(f"{path}.gz").write_bytes(gzip.compress(rows.to_csv(index=False).encode()))


@pytest.mark.parametrize("form", ["parquet", "json", "csv"])
def test_partition_keys_are_columns_of_a_folder_and_of_its_files(read, file, form):
    save(ROWS[:2], "log/year=2024/month=1/day=2/event=purchase/part-0", form)
    save(ROWS[2:], "log/year=2024/month=1/day=3/event=add%20to%20cart/part-0", form)
    save(ROWS[:0], "log/year=2024/month=1/day=3/event=add%20to%20cart/part-1", form)
    file("{}", "log/_committed_1")
    for source in ("log", sorted(Path("log").rglob("part-*"))):
        result = read(source)
        assert (result.pairs, result.warnings) == (PAIRS, "")
        assert result.log["time"].dt.day.tolist() == [2, 2, 3, 3]
        assert result.log["event"].tolist() == ["purchase"] * 2 + ["add to cart"] * 2


def test_parts_below_one_header_take_its_columns(read, file):
    Path("log").mkdir()
    parts = [file("item_id,user_id\n5,1\n6,1\n", "log/xaa"), file("5,2\n7,3\n", "log/xab")]
    assert read(parts).pairs == read("log").pairs == PAIRS
    file("5,2\n7,\n", "log/xab")
    with pytest.raises(DataError, match=r"xab, line 2: the user id is empty"):
        read("log")


def test_hive_s_text(read):
    log = read("1\x015\x012024-01-02 10:00:00\n1\x016\x012024-01-03 10:00:00\n")
    assert (log.pairs, log.log["time"].dt.day.tolist()) == (PAIRS[:2], [2, 3])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("products.csv", "sku,name\n5,Tea\n", "no parts of one table"),
        ("products.csv", "item_id,name,price\n5,Tea,1\n", "no parts of one table"),
        ("_delta_log", "", "Delta.*deleted rows"),
        ("000000_0", b"ORC\x11\0", "ORC is not read"),
    ],
)
def test_a_folder_that_is_no_one_table_is_refused(read, file, name, content, message):
    save(ROWS, "log/orders", "csv")
    file(content, f"log/{name}")
    with pytest.raises(DataError, match=message):
        read("log")


def test_a_spec_holds_every_shape(file):
    save(ROWS, "log/dt=2024-01-02/part-0", "csv")
    records = file('{"user": "u", "items": [{"item_id": "a"}, {"item_id": "c"}]}', "log.jsonl")
    for tables in (
        [file(SHOPIFY_ORDERS), file(SHOPIFY_PRODUCTS)],
        [records, file(WOO_PRODUCTS)],
        ["log"],
    ):
        guessed = kg.build_ckg(*tables, split="none", save_spec="shop.yaml", force=True)
        assert kg.build_ckg(spec="shop.yaml", split="none").fingerprint == guessed.fingerprint
