"""A spec reads what was written under it, and stops where a table changed."""

import csv
import io
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kgrec_dpao import build_ckg
from kgrec_dpao.data.inputs import read_inputs
from kgrec_dpao.data.io.delimited import split_with_arrow, split_with_csv
from kgrec_dpao.data.io.spec import BuildSpec, ColumnSpec, TableSpec, save_spec
from kgrec_dpao.data.options import BuildOptions
from kgrec_dpao.errors import DataError, UsageError

pytestmark = pytest.mark.slow
IDS = st.text("ab07 ,;:|\t\"'\\é#", min_size=1, max_size=6).map(str.strip).filter(bool)
EVENTS = st.tuples(
    IDS,
    IDS,
    st.integers(-(10**6), 10**6).map(lambda n: n / 100),
    st.datetimes(pd.Timestamp("1990-01-01"), pd.Timestamp("2025-01-01")).map(
        lambda moment: moment.replace(microsecond=0)
    ),
)
DATES = [
    ("%Y-%m-%dT%H:%M:%S", {}),
    ("%d/%m/%Y %H:%M:%S", {"date_order": "dmy"}),
    ("%m-%d-%y %I:%M:%S %p", {"date_order": "mdy"}),
    ("%y.%m.%d %H:%M:%S", {"date_order": "ymd"}),
    ("%S %M %H %j %Y", {"date_format": "%S %M %H %j %Y"}),
]
LAYOUTS = st.fixed_dictionaries(
    {
        "encoding": st.sampled_from(["utf-8", "cp1252", "utf-16", "mac-roman"]),
        "separator": st.sampled_from([",", ";", "\t", "|", "::", " "]),
        "quotes": st.sampled_from(["double", "backslash"]),
        "first_row": st.integers(1, 3),
        "header": st.booleans(),
    }
)


def write(rows, spec, line_end):
    def quoted(cell):
        if cell.isalnum():
            return cell
        if spec.quotes == "backslash":
            return '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"'
        return '"' + cell.replace('"', '""') + '"'

    rows = [spec.names] * spec.header + rows
    if spec.format == "excel":
        pd.DataFrame(rows).to_excel(
            "t.xlsx", header=False, index=False, startrow=spec.first_row - 1
        )
        return "t.xlsx"
    lines = ["a title"] * (spec.first_row - 1) + [spec.separator.join(map(quoted, r)) for r in rows]
    Path("t.csv").write_bytes(line_end.join(lines).encode(spec.encoding))
    return "t.csv"


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(EVENTS, min_size=1, max_size=5),
    LAYOUTS,
    st.sampled_from(["text"] * 4 + ["excel"]),
    st.sampled_from(DATES),
    st.sampled_from(".,"),
    st.permutations(range(4)),
    st.sampled_from(["\n", "\r\n"]),
)
def test_a_table_written_under_any_spec_reads_back_equal(
    events, layout, kind, dates, decimal, order, line_end
):
    columns = [
        ColumnSpec(name="who", role="user"),
        ColumnSpec(name="what", role="item"),
        ColumnSpec(name="how good", role="rating", type="number", decimal=decimal),
        ColumnSpec(name="when", role="time", type="date", **dates[1]),
    ]
    table = TableSpec(format=kind, columns=[columns[n] for n in order], **layout)
    cells = [
        (u, i, f"{r:.2f}".replace(".", decimal), t.strftime(dates[0])) for u, i, r, t in events
    ]
    path = write([[row[n] for n in order] for row in cells], table, line_end)
    save_spec(BuildSpec(format_version=1, tables={"interactions": [table]}), "s.yaml", force=True)
    log = read_inputs(BuildOptions(interactions=path, spec="s.yaml")).interactions
    assert list(log.itertuples(index=False, name=None)) == events


@settings(max_examples=150)
@given(
    st.lists(st.tuples(*[st.text('a "\\,', max_size=4)] * 2), min_size=1, max_size=3),
    st.sampled_from(",\t "),
    st.sampled_from(["double", "none"]),
    st.booleans(),
)
def test_the_quick_splitter_agrees_with_the_plain_one(rows, separator, quotes, is_careful):
    spec = TableSpec(
        format="text",
        separator=separator,
        quotes=quotes,
        columns=[ColumnSpec(name=name, role="ignore") for name in "xy"],
    )
    careful = io.StringIO()
    csv.writer(careful, delimiter=separator, lineterminator="\n").writerows(rows)
    block = careful.getvalue() if is_careful else "".join(separator.join(r) + "\n" for r in rows)
    if (quick := split_with_arrow(block, len(rows), spec)) is not None:
        plain, _ = split_with_csv(io.StringIO(block), len(rows), spec, "t", 1)
        assert quick.map(str.strip).to_numpy().tolist() == plain.map(str.strip).to_numpy().tolist()


ORDERS = "customer;sku;date;qty\nu;a;31/01/2024;1,5\nu;b;01/02/2024;2\nv;b;02/02/2024;1\n"
PRODUCTS = "sku,name,tags,price\na,Hat,x|y,1.50\nb,Cap,y,2.50\n"


@pytest.fixture
def nightly(file):
    """Build once and save the spec; then build other files by it."""
    build_ckg(file(ORDERS, "orders.csv"), file(PRODUCTS, "products.csv"), save_spec="shop.yaml")
    return lambda orders=ORDERS, products=PRODUCTS: build_ckg(
        file(orders), file(products), spec="shop.yaml", split="leave-one-out"
    )


def test_a_saved_spec_builds_the_same_graph(file, answer):
    tables = {
        "interactions": file(ORDERS),
        "test": file("v,a\nv,b\n"),
        "items": file("sku,key,value\na,size,L\nb,tags,x|y\n"),
        "users": file("Code,age\nu,30\n"),
        "triples": file("thing,relation,other\nQ1,by,d\nQ1,in,e\n"),
        "links": file("a\tQ1\n"),
    }
    flags = [f"--{flag}={path}" for flag, path in tables.items()]
    first = answer("build-ckg", "--dataset", "a", *flags, "--save-spec", "s.yaml")
    for again in (flags, []):  # the spec names its files
        report = answer("build-ckg", "--dataset", "b", *again, "--spec", "s.yaml")
        assert report["fingerprint"] == first["fingerprint"]


def test_a_spec_settles_what_tonight_s_file_does_not(nightly):
    ckg = nightly("sku;customer;date;qty\na;u;01/03/2024;1\nb;u;02/01/2024;1\n", PRODUCTS)
    assert ckg.items[ckg.test[0, 1]] == "a"


def test_an_edited_spec_is_obeyed(nightly):
    spec = Path("shop.yaml")
    spec.write_text(
        spec.read_text().replace("name: tags, role: category", "name: tags, role: ignore")
    )
    assert list(nightly().relations) == ["price"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"orders": ORDERS.replace("qty", "units")}, "lacks 'qty' and has the unknown 'units'"),
        ({"orders": ORDERS.replace("qty", "qty;shop")}, "differs from its spec"),
        ({"orders": ORDERS.replace(";", "\t")}, "differs from its spec"),
        ({"orders": "Orders\n" + ORDERS}, "differs from its spec"),
        ({"orders": ORDERS.replace("31/01", "01/31")}, "line 2: the time"),
        ({"orders": ORDERS.replace("1,5", "1.5")}, "line 2: the weight"),
        ({"products": PRODUCTS.replace(".50", " or so")}, "line 2.*'price'"),
    ],
)
def test_a_spec_stops_where_a_table_changed(nightly, change, message):
    with pytest.raises(DataError, match=message):
        nightly(**change)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format_version: 2", "format_version: 3", "upgrade"),
        ("role: user", "role: usr", "the role of 'customer'"),
        ("role: user", "role: ignore", "exactly one column with the role user"),
        ("separator:", "seperator:", "seperator"),
        ("tables:", "tables: [", "not valid YAML"),
        ("header: true", "header: !!python/name:os.getcwd", "not valid YAML"),
    ],
)
def test_a_wrong_spec_is_refused(nightly, old, new, message):
    Path("shop.yaml").write_text(Path("shop.yaml").read_text().replace(old, new))
    with pytest.raises(DataError, match=message):
        nightly()


def test_no_flag_is_ignored_beside_a_spec_and_no_other_file_is_replaced(nightly):
    with pytest.raises(UsageError, match="user_col="):
        build_ckg(spec="shop.yaml", user_col="sku")
    with pytest.raises(DataError, match="force=True"):
        build_ckg("orders.csv", save_spec="shop.yaml")
    with pytest.raises(DataError, match="not a spec"):
        build_ckg("orders.csv", save_spec="orders.csv", force=True)
    assert Path("orders.csv").read_text() == ORDERS


def test_a_spec_of_version_1_is_still_read(file):
    stored = Path(__file__).parents[1] / "runs" / "stored" / "spec-1.yaml"
    ckg = build_ckg(file(ORDERS), file(PRODUCTS), spec=stored)
    assert list(ckg.entities) == ["price=1.5", "price=2.5", "tags=x", "tags=y"]
