"""Building a CKG."""

from pathlib import Path

import pandas as pd

from kgrec_dpao.data.demo import demo_tables
from kgrec_dpao.data.facts import link_items, make_facts
from kgrec_dpao.data.kgat import read_kgat
from kgrec_dpao.data.splits import keep_split, split_interactions
from kgrec_dpao.graph.assembly import assemble
from kgrec_dpao.graph.ckg import CKG

DEMO = "demo"


def build_ckg(
    interactions: pd.DataFrame,
    triples: pd.DataFrame | None = None,
    links: pd.DataFrame | None = None,
    test: pd.DataFrame | None = None,
    name: str | None = None,
) -> CKG:
    split = split_interactions(interactions) if test is None else keep_split(interactions, test)
    facts = [] if triples is None else [link_items(triples, interactions["item"], links)]
    return assemble(split, *facts, items=() if links is None else links["item"], name=name)


def from_source(folder: Path, name: str) -> CKG:
    files = {path.name.lower(): path for path in folder.iterdir()}
    if "train.txt" in files:
        return build_ckg(**read_kgat(files), name=name)
    tables = (
        pd.read_csv(next(folder.glob(f"*.{end}")), sep="\t", dtype=str, header=0, names=names)
        for end, names in {
            "inter": ["user", "item", "rating", "timestamp"],
            "kg": ["head", "relation", "tail"],
            "link": ["item", "entity"],
        }.items()
    )
    return build_ckg(*tables, name=name)


def demo_ckg() -> CKG:
    views, films = demo_tables()
    facts = []
    for column in films.columns[2:]:
        values = films.set_index("item")[column].str.split("|").explode()
        facts.append(
            make_facts("item", values.index, column, "entity", (f"{column}=" + values).array)
        )
    labels = dict(zip(films["item"], films["title"], strict=True))
    return assemble(split_interactions(views), *facts, labels=labels, name=DEMO)
