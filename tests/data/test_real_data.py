import json

import pytest

from kgrec_dpao import build_ckg, load_ckg

# Users, items, training pairs (with validation), test pairs, distinct triples and relations.
PUBLISHED = {
    "alibaba-fashion": (114_737, 30_040, 1_380_510, 400_583, 279_155, 51),
    "yelp2018-part": (19_967, 45_538, 489_585, 131_811, 869_603, 42),
    "amazon-book-itemkg": (70_679, 24_915, 652_514, 193_920, 277_289, 1),
    "last-fm-noleak": (23_566, 48_123, 1_119_221, 423_635, 464_567, 9),
    "gowalla": (29_858, 40_981, 810_128, 217_242, 0, 0),
    "ml-1m": (6_040, 3_706, 902_826, 97_191, 0, 0),
    "ml-1m-dbpedia": (6_040, 2_983, 747_052, 185_241, 193_089, 11),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_split_set_has_its_published_counts(shared_data, name):
    ckg = build_ckg(source=shared_data / name)
    pairs = len(ckg.train) + len(ckg.valid), len(ckg.test)
    counts = len(ckg.users), len(ckg.items), *pairs, len(ckg.triples), len(ckg.relations)
    assert counts == PUBLISHED[name]
    assert ckg.provenance["counts"]["train_test_overlap"] == 0


def test_ml_100k_has_its_published_counts(shared_data, kgrec):
    result = kgrec("build-ckg", "--dataset", "ml", "--source", shared_data / "ml-100k", "--json")
    report = json.loads(result.stdout)
    keys = ("users", "items", "items_with_facts", "distinct_pairs", "triples", "relations")
    assert [report[key] for key in keys] == [943, 1_682, 1_598, 100_000, 91_631, 24]


def test_movielens_tables_need_no_flag(shared_data, kgrec):
    folder = shared_data / "ml-latest-small"
    tables = "--interactions", folder / "ratings.csv", "--items", folder / "movies.csv"
    report = json.loads(kgrec("build-ckg", "--dataset", "ml", *tables, "--json").stdout)
    assert (report["users"], report["items"], report["distinct_pairs"]) == (610, 9_742, 81_763)
    assert (report["split"], report["warnings"]) == ("user-temporal", [])
    ckg = load_ckg("ml")
    assert ckg.item_labels[ckg.items.positions(["1"])[0]] == "Toy Story (1995)"
    as_published = build_ckg(*tables[1::2], split="random", min_rating=0)
    assert build_ckg(source=folder).fingerprint == as_published.fingerprint


def test_invoices_build_as_they_are(shared_data):
    ckg = build_ckg(shared_data / "online-retail" / "invoices.csv.gz")
    assert ckg.provenance["dropped"]["returns"] == 10_626  # two have a negative price
    assert (ckg.provenance["split"], ckg.provenance["warnings"]) == ("temporal", [])
    assert sum(map(len, ckg.guests)) > 130_000
    assert "unitprice" in ckg.relations
    assert "country" not in ckg.relations
