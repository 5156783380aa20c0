"""``kgrec models``"""

from typing import Any

import click

from kgrec_dpao.commands.help import command
from kgrec_dpao.commands.options import json_option, print_json
from kgrec_dpao.commands.printing import print_lines, print_table


@command("kgrec models", "kgrec models kgin")
@click.argument("name", required=False)
@json_option
def models(name: str | None, as_json: bool) -> None:
    """List the models, or the settings of the model NAME."""
    if name is None:
        _list_models(as_json)
    else:
        _list_settings(name, as_json)


def _list_settings(name: str, as_json: bool) -> None:
    from kgrec_dpao.pipeline.reference import described_settings

    groups = described_settings(name)
    if as_json:
        rows = [row._asdict() | {"group": title} for title in groups for row in groups[title]]
        print_json({"settings": rows})
        return
    formatter = click.HelpFormatter()
    formatter.write_text("Change a setting with --set KEY=VALUE." if groups else "It has none.")
    for title, rows_of_group in groups.items():
        with formatter.section(title):
            formatter.write_dl([(f"{r.name}={r.shown_default}", r.text) for r in rows_of_group])
    print_lines(formatter.getvalue().splitlines())


def _list_models(as_json: bool) -> None:
    from kgrec_dpao.models.lookup import installed_backbones
    from kgrec_dpao.models.registry import MODELS

    rows: list[dict[str, Any]] = [
        {
            "name": name,
            "kg": "needs" if model.needs_triples else "uses" if model.uses_triples else "no",
            "dpao": list(model.depth_sides),
            "new_users": model.takes_new_users,
            "new_items": model.takes_new_items,
            "paper": model.paper,
        }
        for name, model in MODELS.items()
    ]
    installed = {name: point.value for name, point in installed_backbones().items()}
    if as_json:
        print_json({"models": rows, "installed": installed})
        return
    cells = (
        [
            *(row["name"], row["kg"], ", ".join(f"{side}s" for side in row["dpao"]) or "no"),
            *("yes" if row[key] else "no" for key in ("new_users", "new_items")),
            row["paper"],
        ]
        for row in rows
    )
    print_table([["model", "KG", "DPAO", "new users", "new items", "paper"], *cells])
    if installed:  # they are not imported, so only their names are known
        click.echo()
        print_table([["from other packages", "class"], *map(list, installed.items())])
