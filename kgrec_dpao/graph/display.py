"""A graph in a notebook."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from kgrec_dpao.notebook import card, one_row

if TYPE_CHECKING:
    from kgrec_dpao.graph.ckg import CKG


def graph_html(ckg: CKG) -> str:
    counts = {
        "users": len(ckg.users),
        "items": len(ckg.items),
        "entities": len(ckg.entities),
        "triples": len(ckg.triples),
        "train pairs": len(ckg.train),
        "valid pairs": len(ckg.valid),
        "test pairs": len(ckg.test),
    }
    sizes = np.bincount(ckg.triples[:, 1], minlength=len(ckg.relations))
    relations = pd.DataFrame({"relation": list(ckg.relations), "triples": sizes})
    largest_first = relations.sort_values("triples", ascending=False, kind="stable")
    lines = ["A repeated purchase counts as a hit, and lists may hold past items."] * ckg.repeats
    title = f"Graph {ckg.name}" if ckg.name else "Graph"
    return card(title, lines, one_row(counts), largest_first)
