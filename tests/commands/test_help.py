"""The help fits a terminal, and its examples work."""

import re
import shlex
import shutil
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import kgrec_dpao as kg
from kgrec_dpao.commands.main import GROUPS, main
from kgrec_dpao.testing.contracts import QUICK_DPAO
from tests.support import clear_tastes, drifting_log

EXAMPLE_DATA = Path(__file__).resolve().parents[2] / "datasets" / "example"
WIDTH = 78  # what click takes of a terminal of 80 columns
# These need minutes or a server, and tests/studies, tests/serving and tests/live run them.
ONLY_PARSED = ("compare", "tune", "kg-test", "depth-study", "serve", "experiment")


def help_of(*command):
    return (
        CliRunner()
        .invoke(main, [*command, "--help"], "", prog_name="kgrec", terminal_width=WIDTH)
        .stdout
    )


def test_each_summary_is_whole_on_one_line():
    lines = [line.split(None, 1) for line in help_of().splitlines()]
    for name, command in main.commands.items():
        assert [name, command.summary] in lines
        assert command.summary.endswith(".")


@pytest.mark.parametrize("name", main.commands)
def test_a_commands_help_fits_and_has_short_groups_and_its_examples(name):
    command, text = main.commands[name], help_of(name)
    assert max(map(len, text.splitlines())) <= 80
    assert not re.search("RANGE|x[<>]", text)
    groups = command.option_groups(click.Context(command))
    assert max(map(len, groups.values())) <= 11
    assert all(option.help for options in groups.values() for option in options)
    shown = text.partition("\nExample")[2].replace("\\\n", "").splitlines()[1:]
    assert [*map(shlex.split, shown)] == [*map(shlex.split, command.examples)] != []
    assert all(example.startswith(f"kgrec {name}") for example in command.examples)


@pytest.mark.parametrize("name", ONLY_PARSED)
def test_the_slow_examples_parse(name, kgrec, monkeypatch):
    monkeypatch.setattr(main.commands[name], "callback", lambda **_: click.echo("parsed"))
    for example in main.commands[name].examples:
        assert kgrec(*shlex.split(example)[1:]).output == "parsed\n"


@pytest.mark.slow
def test_the_other_examples_run(kgrec):
    shutil.copytree(EXAMPLE_DATA, ".", dirs_exist_ok=True)
    Path("pairs.csv").write_text("user,item\nC027,SKU-101\n")
    Path("today.csv").write_text(
        "order_id,order_date,customer_id,sku,rating\n9001,2025-01-02,C027,SKU-101,5\n"
    )
    quick = ["--epochs=2", *(f"--set={key}={x}" for key, x in QUICK_DPAO.items())]
    for command in (x for group in GROUPS.values() for x in group if x.name not in ONLY_PARSED):
        if command.name == "evaluate":
            kg.train("shop", "ease", out="runs/new")
        for example in command.examples:
            brief = quick if "--dpao" in example else ["--time-budget=1"] * ("auto" in example)
            result = kgrec(*shlex.split(example)[1:], *brief)
            assert result.exit_code == 0, (example, result.stderr)


@pytest.mark.parametrize("flags", [[], ["--final"]])
def test_a_training_says_little_and_ends_with_a_command_that_works(kgrec, flags):
    log = drifting_log().assign(user=lambda log: "-a user's $" + log["user"])
    kg.build_ckg(log).save("graph")
    train = ["train", "--dataset", "graph", "--backbone", "ease", *flags, "--out"]
    brief, whole = kgrec(*train, "my run"), kgrec(*train, "other", "--verbose")
    assert len(brief.output.splitlines()) <= 13
    assert "best simple rule" in brief.stdout
    for detail in ("Chosen on validation", "precision@10"):
        assert detail in whole.output
        assert detail not in brief.output
    program, *arguments = shlex.split(brief.stdout.splitlines()[-1])
    assert (program, kgrec(*arguments).exit_code) == ("kgrec", 0)


def test_a_training_says_how_it_stands_and_when_it_was_cut_short(kgrec):
    clear_tastes().save("graph")
    train = ["train", "--dataset", "graph", "--backbone"]
    assert "% above that of the best simple rule, popular items." in kgrec(*train, "ease").stdout
    assert "a larger --epochs may gain more" in kgrec(*train, "lightgcn", "--epochs=1").stdout
    assert "simple rule" not in kgrec(*train, "pop").stdout
