"""Fills the page of settings from the fields that declare them."""

from kgrec_dpao.models.registry import MODELS
from kgrec_dpao.pipeline.reference import described_settings


def table(title, rows):
    lines = (f"| `{row.name}` | {row.shown_default} | {row.text} |" for row in rows)
    return "\n".join([f"## {title}\n", "| Setting | Default | Meaning |", "|---|---|---|", *lines])


def on_page_markdown(markdown, **_):
    if "<!-- settings -->" not in markdown:
        return markdown
    described = {name: described_settings(name) for name in MODELS}
    tables = [
        table("Training a layered backbone, with KGIN's defaults", described["kgin"]["Training"]),
        table("Training a pairwise model, with BPR's defaults", described["bpr"]["Training"]),
        table("DPAO", described["kgin"]["With DPAO"]),
        *(table(name, own["The model"]) for name, own in described.items() if "The model" in own),
    ]
    return markdown.replace("<!-- settings -->", "\n\n".join(tables))
