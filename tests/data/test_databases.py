"""Tables of SQLite, and of a real PostgreSQL that these tests start on loopback."""

import datetime
import traceback
from pathlib import Path
from urllib.parse import quote

import pandas as pd
import pytest
import sqlalchemy as sa

from kgrec_dpao import build_ckg
from kgrec_dpao.errors import DataError
from tests.conftest import PASSWORD, SECRET

ORDERS = [
    (2**62 + 1, "007", datetime.datetime(2024, 1, 2, 9)),
    (None, "thé", datetime.datetime(2024, 1, 3)),
    (5, "thé", datetime.datetime(2024, 1, 4)),
]


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    url = "sqlite:///shop.db" if request.param == "sqlite" else request.getfixturevalue("postgres")
    tables = sa.MetaData()
    columns = {"customer_id": sa.BigInteger, "sku": sa.Text, "ordered_at": sa.DateTime}
    orders = sa.Table("Order Lines", tables, *(sa.Column(*column) for column in columns.items()))
    tags = sa.JSON if request.param == "sqlite" else sa.ARRAY(sa.Text)
    products = sa.Table("products", tables, sa.Column("sku", sa.Text), sa.Column("tags", tags))
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        tables.drop_all(connection)
        tables.create_all(connection)
        connection.execute(orders.insert().values(ORDERS))
        connection.execute(products.insert().values([("thé", ["hot, green", "tea"])]))
    return url


def test_a_database_reads_like_a_file(url, read):
    schema = "main" if url.startswith("sqlite") else "public"
    result = read(f"{url}#Order Lines", items=f"{url}#{schema}.products", skip_bad_rows=True)
    assert result.pairs == [[str(2**62 + 1), "007"], ["5", "thé"]]
    assert result.log["time"].tolist() == [
        pd.Timestamp("2024-01-02 09:00"),
        pd.Timestamp("2024-01-04"),
    ]
    assert result.tails == {"tags=hot, green", "tags=tea"}


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_postgresql_s_decimals_bytes_and_infinities(url, read):
    query = """CREATE OR REPLACE VIEW typed AS SELECT * FROM (VALUES
        (0::numeric(20, 9), '\\x00ff'::bytea, '2024-01-02 09:00+02'::timestamptz,
         'infinity'::date),
        (70::numeric(20, 9), 'ab', '2024-01-03 09:00+00', '-infinity'))
        AS t (customer, sku, ts, expires)"""
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql(query)
    result = read(f"{url}#typed")
    assert result.pairs == [["0", "00ff"], ["70", "6162"]]
    assert result.log["time"][0] == pd.Timestamp("2024-01-02 07:00")


@pytest.mark.parametrize("table", ["", "#order", '#products"; DROP TABLE products; --'])
def test_a_wrong_table_lists_the_right_ones(url, table):
    with pytest.raises(DataError, match="'Order Lines', 'products'"):
        build_ckg(url + table)


def test_a_missing_sqlite_file_is_not_created():
    with pytest.raises(DataError, match="does not exist"):
        build_ckg("sqlite:///gone.db#orders")
    assert not Path("gone.db").exists()


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_the_password_is_in_nothing_that_is_written(url, kgrec, tmp_path):
    address, password = url.replace(f":{quote(PASSWORD, safe='')}", ""), quote(PASSWORD, safe="")
    for source in (url, f"{address}?password={password}"):
        flags = "--interactions", f"{source}#Order Lines", "--skip-bad-rows", "--json"
        for spec in ("--save-spec", "--spec"):
            result = kgrec("build-ckg", "--dataset", "a", *flags, spec, "s.yaml")
            assert result.exit_code == 0, result.stderr
            assert SECRET not in result.output
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert any(address.encode() in content for content in written)
    assert not any(SECRET.encode() in content for content in written)


def test_the_password_is_in_no_error_and_no_traceback(postgres, kgrec):
    place = postgres.rpartition("@")[2]
    wrong = f"postgresql://shop:{SECRET}@{place}#orders"
    mistakes = [
        ("--interactions", wrong),
        ("--interactions", f"postgresql://shop@{place}?password={SECRET}#orders"),
        ("--interactions", f"postgresql://shop:{SECRET}#{SECRET}@{place}"),
        ("--interactions", wrong.replace("/postgres#", "x/postgres#")),
        ("--interactions", wrong.replace("postgresql", "postgresql+nodriver")),
        ("--interactions", wrong.replace("postgresql", "https")),
        ("--interactions", f"postgresql://shop:{SECRET}@{SECRET}@{place}#orders"),
        ("--source", wrong),
        (wrong,),
    ]
    for flags in mistakes:
        for debug in ((), ("--debug",)):
            result = kgrec("build-ckg", "--dataset", "a", *debug, *flags)
            shown = traceback.format_exception(result.exception) if debug else []
            is_exit = isinstance(result.exception, SystemExit)  # which prints no traceback
            assert result.exit_code != 0
            assert SECRET not in result.output + ("" if is_exit else "".join(shown)), flags
