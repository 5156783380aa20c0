"""Prepares docstrings for the reference: examples become code blocks, and equations MathML."""

import re

import griffe
from latex2mathml.converter import convert

PARAGRAPH = r"((?s:.*?))(?=\n\n|\Z)"


class ExamplesAndEquations(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring is None:
            return
        text = re.sub(rf"(?m)^>>> {PARAGRAPH}", r"```pycon\n\g<0>\n```", obj.docstring.value)
        text = re.sub(rf"\.\. math::{PARAGRAPH}", lambda m: convert(m[1], display="block"), text)
        obj.docstring.value = re.sub(r":math:`(.*?)`", lambda m: convert(m[1]), text)
