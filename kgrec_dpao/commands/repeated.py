"""Flags that take one value but were given several. click would keep the last in silence."""

import logging
import re
from collections.abc import Iterable
from copy import copy

import click

logger = logging.getLogger(__name__)
_NAMES_DATA = re.compile(r"\b(FILE|FOLDER|SOURCE|PATH|ID)\b")  # in a metavar


def check_repeated_flags(command: click.Command, arguments: list[str]) -> None:
    """Refuse to drop a file or an id. A later setting overrides an earlier one, with a warning."""
    single = [
        option
        for option in command.params
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag)
    ]
    collecting = [copy(parameter) for parameter in command.params]
    for parameter in collecting:
        parameter.multiple = parameter.multiple or parameter.name in {o.name for o in single}
    probe = click.Command(command.name, params=collecting)
    context = click.Context(probe, resilient_parsing=True, ignore_unknown_options=True)
    given, _, _ = probe.make_parser(context).parse_args(list(arguments))
    for option in single:
        values, flag = given.get(option.name or "", []), option.opts[0]
        if len(set(values)) < 2:
            continue
        if isinstance(option.type, click.Path) or _NAMES_DATA.search(option.metavar or ""):
            raise click.UsageError(f"{flag} takes one value, but was given {len(values)}.")
        logger.warning("%s was given %d times; the last is used.", flag, len(values))


def key_values(flag: str, pairs: Iterable[str]) -> dict[str, str]:
    """``KEY=VALUE`` pairs as a dictionary, with a warning where one overrides another."""
    values: dict[str, str] = {}
    for key, _, value in (pair.partition("=") for pair in pairs):
        if values.get(key, value) != value:
            logger.warning("%s %s was given several times; the last is used.", flag, key)
        values[key] = value
    return values
