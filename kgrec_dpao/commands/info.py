"""The ``info`` command."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

import click

from kgrec_dpao.commands.help import command
from kgrec_dpao.commands.options import json_option, print_json
from kgrec_dpao.commands.printing import print_lines

logger = logging.getLogger(__name__)

_RELATIONS_SHOWN = 15


@command("kgrec info", "kgrec info --dataset shop")
@click.option("--dataset", metavar="NAME", help="A built graph's name or folder.")
@json_option
def info(dataset: str | None, as_json: bool) -> None:
    """Show a graph's counts and health, or list the data sets."""
    from kgrec_dpao.graph.health import health_report
    from kgrec_dpao.graph.store import load_ckg

    if dataset is None:
        _list_datasets(as_json)
        return
    report = health_report(load_ckg(dataset))
    print_report(report, as_json)
    if not as_json:
        _print_structure(report)


def print_report(report: Mapping[str, Any], as_json: bool, logged: Collection[str] = ()) -> None:
    """Print a graph's counts, and log those of its warnings that are not ``logged`` yet."""
    for warning in report["warnings"]:
        if warning not in logged:
            logger.warning(warning)
    if as_json:
        print_json(report)
        return
    print_lines([f"{report['dataset'] or 'graph'}{' (synthetic)' if report['synthetic'] else ''}"])
    for name in ("users", "items", "entities", "relations", "triples"):
        _row(name, f"{report[name]:,}")
    _row("interactions", ", ".join(f"{n:,} {part}" for part, n in report["interactions"].items()))
    kinds = report["event_types"]
    by_type = ", ".join("{events:,} {name} ({role})".format(**kind) for kind in kinds)
    _row("events", by_type if len(kinds) > 1 else f"{report['events']:,}")
    for part, span in (report["times"] or {}).items():
        _row(f"{part} times", " to ".join(span).replace("T", " "))
    if report["rows_read"]:
        _row(
            "rows read",
            f"{report['rows_read']:,}, giving {report['distinct_pairs']:,} distinct pairs",
        )
    _row("items with triples", f"{report['items_with_facts']:,} ({report['coverage']:.1%})")


def _print_structure(report: Mapping[str, Any]) -> None:
    _row("split", report["split"] or "made by hand")
    _row("density", f"{report['density']:.4%}")
    for kind, spread in report["degrees"].items():
        _row(f"pairs per {kind}", ", ".join(f"{name} {n:,}" for name, n in spread.items()))
    _row(
        "components", "{count:,}; the largest has {largest:,} nodes".format(**report["components"])
    )
    _row("train/test overlap", f"{report['train_test_overlap']:,}")
    relations = list(report["triples_per_relation"].items())
    if rest := relations[_RELATIONS_SHOWN:]:
        relations[_RELATIONS_SHOWN:] = [(f"in {len(rest):,} more", sum(n for _, n in rest))]
    sections = {
        "Triples per relation": [f"{n:>10,}  {name}" for name, n in relations],
        "Dropped": [f"{n:>10,}  {what}" for what, n in report["dropped"].items()],
        "Choices": report["choices"],
    }
    for title, lines in sections.items():
        if lines:
            print_lines(["", title, *(f"  {line}" for line in lines)])


def _list_datasets(as_json: bool) -> None:
    from kgrec_dpao.data.datasets.catalogue import CATALOGUE
    from kgrec_dpao.data.datasets.demo import SYNTHETIC
    from kgrec_dpao.data.datasets.folder import data_folder
    from kgrec_dpao.graph.store import last_built, stored_names

    built, last = stored_names(), last_built()
    available = SYNTHETIC | {name: entry.about for name, entry in CATALOGUE.items()}
    if as_json:
        print_json(
            {"folder": str(data_folder()), "built": built, "last": last, "available": available}
        )
        return
    click.echo(f"Built, in {data_folder()}")
    for name in built or ["(none)"]:
        _row(name, "built last" if name == last else "")
    click.echo("\nAvailable through build-ckg --dataset NAME")
    for name, about in available.items():
        _row(name, about)


def _row(name: str, value: str) -> None:
    print_lines([f"  {name:<19} {value}".rstrip()])
