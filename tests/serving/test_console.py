"""The console and /docs, in a browser."""

from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect

import kgrec_dpao as kg

EXAMPLE = Path(__file__).resolve().parents[2] / "datasets" / "example"
MARKUP = "<img src=x onerror=alert(1)> <b>Tent</b>"
STANDING = """
[[rule]]
name = "<b>Sale</b>"
start = 2999-01-01
placements = ["cart"]
boost = {"category=Camping" = 2}
pin = "SKU-101@1"

[[rule]]
rest_after = 900
"""
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def run():
    products = pd.read_csv(EXAMPLE / "products.csv")
    titles = [MARKUP, "Misérables, Les (1998)", "Matrix, The (1999)", "SKU-101 (2007)"]
    products.loc[:5, "name"] = [*titles, "Tokyo Matrixes (2003)", "Matrix: Part II, The (1974)"]
    orders = pd.read_csv(EXAMPLE / "orders.csv").replace({"C019": "<i>C&019#"})
    return kg.train(kg.build_ckg(orders, products), "ease", final=True)


@pytest.fixture(scope="module")
def address(serving, run, tmp_path_factory):
    run.save(folder := tmp_path_factory.mktemp("console") / "shop")
    (rules := folder.with_name("standing.toml")).write_text(STANDING)
    with serving(folder, "--rules", rules) as server:
        yield str(server.base_url)


def search(page, box, text):
    page.fill(box, text)
    page.press(box, "Enter")


def expect_list(page, heading, table):
    expect(page.locator("#results h2")).to_have_text(heading)
    expect(page.locator("#results .name")).to_have_text(table["label"].tolist())


def test_a_user_is_found_with_history_list_and_reasons_and_items_lead_on(open_page, address, run):
    page, user = open_page(address), "<i>C&019#"
    expect(page.locator("#about")).to_contain_text("shop · ease")
    page.get_by_text("standing rules: 1 of 2 in force").click()
    sale = "'<b>Sale</b>': boost category=Camping 2; pin SKU-101@1. Not in force from Jan 1, 2999"
    expect(page.locator("#standing li").first).to_contain_text(sale)
    page.fill("#user", "c&0")
    page.locator("#user-search .matches button").click()
    own = run.recommend(user)
    expect_list(page, f"Recommendations for {user}", own)
    orders = pd.read_csv(EXAMPLE / "orders.csv").query("customer_id == 'C019'")
    expect(page.locator("#beside li").first).to_contain_text(orders["order_date"].max())
    assert (
        page.locator("#beside").bounding_box()["y"] == page.locator("#results").bounding_box()["y"]
    )

    item, label = own.loc[0, ["item", "label"]]
    page.get_by_role("button", name="Why?").first.click()
    expect(page.locator(".sentence")).to_have_text(run.explain(user, item)["sentence"])
    expect(page.locator(".reason li").first).to_be_hidden()
    page.locator("#results .name").first.click()
    expect_list(page, f"Similar to {label}", run.similar(item, user=user))
    expect(page.locator("#beside")).to_contain_text("price")
    page.go_back()
    expect_list(page, f"Recommendations for {user}", own)

    page.fill("#item", "onerror")
    page.locator("#item-search .matches button").click()
    expect(page.locator("#chips")).to_contain_text(MARKUP)
    assert page.locator("img, b, i").count() == 0


def test_filters_and_a_visit_change_the_list_and_survive_a_reload(open_page, address, run):
    page = open_page(f"{address}/?user=C027")
    page.click("#filters summary")
    for relation, test, value in (
        ("price", "<", "60"),
        ("category", "!=", "Camping"),
        ("brand", "cap", "2"),
    ):
        page.select_option("#relation", relation)
        page.select_option("#operator", test)
        search(page, "#value", value)
    page.select_option("#include_seen", "true")
    search(page, "#item", "The Matrix")
    controls = {
        "where": ["price<60", "category!=Camping"],
        "max_per": "brand=2",
        "include_seen": True,
    }
    expected = run.recommend("C027", history=["SKU-103"], **controls)
    for _ in range(2):
        expect_list(page, "Recommendations for C027, with this visit", expected)
        expect(page.locator("#chips .history")).to_have_text("Matrix, The (1999) ×")
        page.reload()


def test_every_placement_and_rule_can_be_tried(open_page, address, run):
    page, cart = open_page(f"{address}/?user=C027&history=SKU-104&k=4"), ["SKU-104"]
    page.get_by_role("link", name="Buy again").click()
    again = run.recommend("C027", 4, history=cart, placement="buy-again")
    expect_list(page, "Buy again: C027, with this visit", again)
    page.get_by_role("link", name="Cart").click()
    heading, items = "To complete the cart of C027", run.recommend("C027", 4, cart=cart)["item"]
    expect_list(page, heading, run.recommend("C027", 4, cart=cart))
    page.get_by_role("button", name="Pin", exact=True).nth(3).click()
    expect(page.locator("#results li").first).to_contain_text("Promoted")
    page.get_by_role("button", name="Ban", exact=True).nth(1).click()
    page.click("#filters summary")
    page.select_option("#relation", "category")
    page.select_option("#operator", "boost")
    search(page, "#value", "Camping")
    rules = {"pin": f"{items[3]}@1", "never": items[0], "boost": "category=Camping:2"}
    expect_list(page, heading, expected := run.recommend("C027", 4, cart=cart, **rules))
    Path("rules.toml").write_text(page.locator("#rules-text").text_content())
    assert run.recommend("C027", 4, cart=cart, rules="rules.toml").equals(expected)
    page.get_by_role("link", name="Next").click()
    expect_list(page, heading, run.recommend("C027", 4, cart=cart, offset=4, **rules))

    page = open_page(f"{address}/?item=SKU-103&view=together")
    expect_list(page, "Bought with Matrix, The (1999)", run.together("SKU-103"))
    page.get_by_role("link", name="Audience").click()
    expect(page.locator("#results .name")).to_have_text(run.audience("SKU-103")["user"].tolist())


def test_a_list_is_never_shown_under_another_users_name(open_page, address, run):
    page, held = open_page(f"{address}/?user=C027"), []
    expect_list(page, "Recommendations for C027", run.recommend("C027"))
    page.route("**/recommend?user=C015", lambda route: held.append(route))
    with page.expect_request("**/recommend?user=C015"):
        search(page, "#user", "C015")
    expect(page.locator("#results")).to_have_text("Recommendations for C015 Loading…")

    search(page, "#user", "C028")
    expect_list(page, "Recommendations for C028", run.recommend("C028"))
    with page.expect_request_finished(lambda request: "recommend?user=C015" in request.url):
        held[0].continue_()
    expect_list(page, "Recommendations for C028", run.recommend("C028"))


def test_a_double_click_removes_one_pick(open_page, address):
    page = open_page(f"{address}/?history=SKU-102&history=SKU-103&history=SKU-104")
    expect(page.locator("#chips button").nth(1)).to_contain_text("Matrix")
    page.locator("#chips button").first.dblclick(position={"x": 20, "y": 10})
    assert page.url.endswith("?history=SKU-103&history=SKU-104")


def test_a_fruitless_search_and_a_stopped_server_are_put_in_words(open_page, address):
    page = open_page(f"{address}/?user=nobody")
    expect(page.locator("#results .error")).to_contain_text("Unknown user")
    search(page, "#item", "zzzzqq")
    expect(page.locator("#item-search .matches")).to_have_text("No item matches “zzzzqq”.")
    search(page, "#user", "")
    expect(page.locator("#user-search .matches")).to_contain_text("Type to search")

    page.route("**/*", lambda route: route.abort("connectionrefused"))
    page.locator("#user-search .matches button").first.click()
    expect(page.locator("#results .error")).to_contain_text("The server does not answer")
    page.unroute("**/*")
    page.locator("#results").get_by_role("button", name="Try again").click()
    expect(page.locator("#results .name")).to_have_count(10)


def test_enter_takes_no_guess_and_leaves_no_other_users_list(open_page, address, run):
    page = open_page(f"{address}/?user=C027")
    for text, suggestions in (("9999", 0), ("C02", 10)):
        search(page, "#user", "C027")
        expect_list(page, "Recommendations for C027", run.recommend("C027"))
        search(page, "#user", text)
        expect(page.locator("#results .error")).to_contain_text("Unknown user")
        expect(page.locator("#user-search .matches button:visible")).to_have_count(suggestions)
        expect(page.locator("main .name")).to_have_count(0)
    for text, first in (("matrix 2", "Matrix: Part II"), ("SKU-101", "id SKU-101")):
        search(page, "#item", text)
        expect(page.locator("#item-search .matches button").first).to_contain_text(first)
        assert "history" not in page.url
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#chips .history")).to_have_count(1)
    expect(page.locator("#item")).to_be_focused()


def test_an_audience_says_that_filters_of_items_leave_it_alone(open_page, address):
    page = open_page(f"{address}/?item=SKU-101&view=audience&where=category%3DCamping")
    expect(page.locator("#results .notice")).to_contain_text("leave this list of users")


def test_the_opening_list_obeys_the_controls(open_page, address):
    camping = pd.read_csv(EXAMPLE / "products.csv").query("category == 'Camping'").iloc[:, 0]
    page = open_page(f"{address}/?where=category%3DCamping&k=3")
    expect(page.locator("#results .name")).to_have_count(3)
    for link in page.locator("#results .name").all():
        assert link.get_attribute("href").rpartition("item=")[2] in set(camping)


def test_behind_a_key_a_long_history_is_counted_paged_and_marks_dislikes(open_page, serving):
    rows = [("ann", f"film-{n}", 1 if n >= 78 else 5, n) for n in range(80)]
    rows += [("bo", f"film-{n}", 5, n) for n in (78, 79)]
    log = pd.DataFrame(rows, columns=["user", "item", "rating", "time"])
    kg.train(kg.build_ckg(log, min_rating=3, split="none"), "pop").save("run")
    Path("key").write_text("open-sesame")
    with serving("run", "--api-key-file", Path("key").absolute()) as server:
        page = open_page(f"{server.base_url}/?user=ann")
        for key, words in (("wrong", "Enter the server's key"), ("open-sesame", "does not take")):
            expect(page.locator("#results .error")).to_contain_text(words)
            expect(page.locator("#beside .error")).to_contain_text(words)
            search(page, "#key", key)
        expect(page.locator("#beside .status")).to_contain_text("80 in all")
        expect(page.locator("#beside li", has_text="dislike")).to_have_count(2)
        for left in (65, 5):
            page.get_by_role("button", name=f"Show more ({left} left)").click()
        expect(page.locator("#beside .name")).to_have_text([f"film-{n}" for n in range(79, -1, -1)])


def test_on_a_phone_the_result_comes_into_view(open_page, address, run):
    page = open_page(address, phone=True)
    page.click("#filters summary")
    search(page, "#item", "Les Miserables")
    expect_list(page, "Recommendations for a new user", run.recommend(history=["SKU-102"]))
    expect(page.locator("#results li").nth(4)).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_docs_work_offline_and_can_try_a_route(open_page, address):
    page = open_page(f"{address}/docs")
    page.locator(".opblock-summary-control", has_text="/health").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"run": "shop"')
