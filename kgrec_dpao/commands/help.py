"""Help pages: options under headings, and examples at the end."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

Decorated = TypeVar("Decorated", bound=Callable[..., Any])
_RANGE = r"[\d.<=]*x[<>=]+[\d.]+"  # as click writes it: 0<=x<=2147483647


class Command(click.Command):
    """A command with ``examples``, each a line for a shell."""

    def __init__(self, *args: Any, examples: Sequence[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.examples = examples

    @property
    def summary(self) -> str:
        """The first paragraph of its help."""
        return (self.help or "").partition("\n\n")[0]

    def option_groups(self, ctx: click.Context) -> dict[str, list[click.Option]]:
        """The options by their headings. Those that every command has end the last group."""
        groups: dict[str, list[click.Option]] = {}
        title = "Options"
        for option in self.get_params(ctx):
            if isinstance(option, click.Option):
                title = getattr(option, "heading", title)
                groups.setdefault(title, []).append(option)
        return groups

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in self.option_groups(ctx).items():
            with formatter.section(title):
                formatter.write_dl([help_row(option, ctx) for option in options])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples" if len(self.examples) > 1 else "Example"):
            for example in self.examples:
                formatter.write("  " + " \\\n      ".join(_lines(example, formatter.width - 8)))
                formatter.write("\n")


def help_row(option: click.Option, ctx: click.Context) -> tuple[str, str]:
    """An option's flags and text. Its bounds are left to the error that a wrong value gets."""
    flags, text = option.get_help_record(ctx) or ("", "")
    return re.sub(r"\w+ RANGE", "N", flags), re.sub(rf"; {_RANGE}|\s+\[{_RANGE}\]", "", text)


def command(*examples: str, **settings: Any) -> Callable[[Callable[..., Any]], Command]:
    """``click.command``, with the examples that end its help."""
    return click.command(cls=Command, examples=examples, **settings)


def heading(title: str) -> Callable[[Decorated], Decorated]:
    """Among a command's options: those beneath it, up to the next one, are listed under it."""

    def decorate(function: Any) -> Any:
        function.__click_params__[-1].heading = title
        return function

    return decorate


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[Decorated], Decorated]:
    """Several options as one decorator."""

    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _lines(example: str, width: int) -> list[str]:
    """Broken only before a flag, so that each stays with its value."""
    first, *flags = example.split(" --")
    lines = [first]
    for flag in flags:
        if len(f"{lines[-1]} --{flag}") > width:
            lines.append(f"--{flag}")
        else:
            lines[-1] += f" --{flag}"
    return lines
