"""``kgrec explain``"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kgrec_dpao.commands.help import command, heading
from kgrec_dpao.commands.options import (
    compute_options,
    force_option,
    history_option,
    json_option,
    open_run,
    own_backbone_option,
    print_json,
    run_argument,
)
from kgrec_dpao.commands.printing import print_lines
from kgrec_dpao.errors import DataError

if TYPE_CHECKING:
    from kgrec_dpao.inference.explanation import Explanation

_PICTURES = ("svg", "png", "pdf")


@command("kgrec explain runs/shop --user C027 --item SKU-102")
@run_argument
@heading("For whom, and which item")
@click.option("--user", metavar="ID", help="A known user.")
@history_option
@click.option("--item", required=True, metavar="ID", help="The item whose score to explain.")
@heading("Output")
@click.option(
    "-k", type=click.IntRange(1, 100), default=5, show_default=True, help="Paths to list or draw."
)
@click.option(
    "--details", is_flag=True, help="Add the paths, weights, signals, depths and intents."
)
@click.option("--name-users", is_flag=True, help="Give the ids of other users in the paths.")
@click.option(
    "--verb",
    metavar="WORDS",
    help="What users do with items, such as 'watched'.  [default: by the log]",
)
@click.option(
    "--out", type=click.Path(path_type=Path), help="Draw the paths in a .svg, .png or .pdf file."
)
@heading("General")
@own_backbone_option
@compute_options
@force_option
@json_option
def explain(
    folder: Path,
    user: str | None,
    history: list[str],
    item: str,
    k: int,
    out: Path | None,
    **options: Any,
) -> None:
    """Say in plain words why an item is recommended to a user."""
    if user is None and not history:
        raise click.UsageError("Give --user ID or --history ID, or both.")
    if out and out.suffix.lower()[1:] not in _PICTURES:
        raise click.UsageError(f"Cannot tell the format of {out}; name it .svg, .png or .pdf.")
    from kgrec_dpao.machine import using_threads

    with using_threads(options["threads"]):
        run = open_run(folder, options["device"])
        wording = {name: options[name] for name in ("verb", "name_users")}
        answer = run.explain(user, item, k, history=history or None, **wording)
    if out:
        _draw(answer, out, options["force"])
    if options["as_json"]:
        print_json(answer)
    else:
        wants_paths = options["details"] or options["name_users"]
        print_lines([*_plain(answer), *(["", *_details(answer)] if wants_paths else [])])


def _draw(answer: "Explanation", out: Path, force: bool) -> None:
    from kgrec_dpao.reports.figures import paths_picture
    from kgrec_dpao.storage import new_file

    if not answer["paths"]:
        raise DataError(f"Nothing to draw. {answer['summary']}")
    with new_file(out, force) as draft:
        picture = paths_picture(answer["paths"], answer["sentence"])
        draft.write_bytes(picture.image(out.suffix.lower()[1:]))
    click.echo(f"Wrote {out}", err=True)


def _plain(answer: "Explanation") -> list[str]:
    from kgrec_dpao.inference.wording import spoken_title

    texts = [reason["text"] for reason in answer["reasons"]] or [answer["sentence"]]
    return [spoken_title(answer["label"]), *(f"  {text}" for text in texts)]


def _details(answer: "Explanation") -> list[str]:
    lines = [f"{path['weight']:+.4f}  {path['text']}" for path in answer["paths"]]
    lines += ["", answer["summary"]] if lines else [answer["summary"]]
    if signals := answer.get("signals"):
        named = (f"{row['signal'].replace('_', ' ')} {row['weight']:+.2f}" for row in signals)
        lines.append(f"Signals, against this user's average candidate: {', '.join(named)}.")
    if depths := answer.get("depths"):
        lines.append(
            "The model aggregates to depth {user} for this user, and {item} for this item.".format(
                **depths
            )
        )
    for intent in answer.get("intents", ()):
        leading = ", ".join(f"{r['name']} {r['weight']:.0%}" for r in intent["relations"])
        lines.append(
            f"{intent['share']:.0%} of this user's attention is on intent {intent['intent']} "
            f"({leading})."
        )
    return lines
