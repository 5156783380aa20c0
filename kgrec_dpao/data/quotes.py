"""Quotes that are part of the text, as in ``"Weird Al`` or ``12" single``, and enclose no cell."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path


def stray_quotes(path: Path, encoding: str, separator: str) -> Iterator[range]:
    """The lines of each row that breaks the rules of quoting, which pandas does not check."""
    with path.open("rb") as raw:
        if not any(b'"' in block for block in iter(lambda: raw.read(2**20), b"")):
            return
    with path.open(encoding=encoding) as file:
        padding = re.compile(f'" +(?={re.escape(separator)}|$)')  # strict csv would object to it
        lines = (padding.sub('"', line) for line in file)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        while True:
            first = reader.line_num + 1
            try:
                next(reader)
            except StopIteration:
                return
            except csv.Error:
                yield range(first, reader.line_num + 1)
