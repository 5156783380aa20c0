"""Fills the reference pages from the code: ``<!-- generated: NAME -->`` becomes ``NAME()``."""

import html
import inspect
import re

import click

import kgrec_dpao as kg
from kgrec_dpao.commands.help import help_row
from kgrec_dpao.commands.main import GROUPS
from kgrec_dpao.data.io import spec
from kgrec_dpao.evaluation.metrics import METRICS, VALUE_RECALL
from kgrec_dpao.graph import ckg_format
from kgrec_dpao.graph.build import demo_ckg
from kgrec_dpao.models.registry import MODELS
from kgrec_dpao.pipeline.reference import described_settings
from kgrec_dpao.reports.glossary import defined
from kgrec_dpao.runs import folders
from kgrec_dpao.serving.access import Access
from kgrec_dpao.serving.app import make_app
from kgrec_dpao.studies import study

KINDS = {
    "array": "list",
    "boolean": "true or false",
    "integer": "whole number",
    "number": "number",
    "object": "mapping",
    "string": "text",
}


def on_page_markdown(markdown, **_):
    return re.sub(
        r"<!-- generated: (\w+) -->", lambda name: "\n\n".join(globals()[name[1]]()), markdown
    )


def table(header, rows):
    lines = header, ["---"] * len(header), *rows
    return "\n".join(f"| {' | '.join(' '.join(c.split()) for c in line)} |" for line in lines)


def code(*names):
    return ", ".join(f"`{name}`" for name in names)


def escaped(text):
    return re.sub(r"[|\[\]_*]", r"\\\g<0>", html.escape(text, quote=False))


def commands():
    for group, members in GROUPS.items():
        yield f"## {group}"
        for command in members:
            context = click.Context(command)
            yield f"### {command.name}\n\n{inspect.cleandoc(command.help)}"
            yield "```console\n" + "".join(f"$ {line}\n" for line in command.examples) + "```"
            for title, options in command.option_groups(context).items():
                yield f"#### {title}"
                for flags, text in (help_row(option, context) for option in options):
                    yield f"{code(*re.split(', | / ', flags))}\n:   {escaped(text)}"


def models():
    def row(name, model):
        summary = re.split(r"\.(?:\s|$)", re.sub(r" \([A-Z][^)]+\d\)", "", model.__doc__))[0]
        triples = "needed" if model.needs_triples else "used" if model.uses_triples else ""
        sides = " and ".join(f"{side}s" for side in model.depth_sides)
        new = {"users": model.takes_new_users, "items": model.takes_new_items}
        return (
            f"[`{name}`](api.md#kgrec_dpao.models.{model.__name__})",
            f"{summary}.<br><small>{model.paper}</small>",
            triples,
            sides,
            " and ".join(kind for kind, is_taken in new.items() if is_taken),
        )

    header = "Name", "What it is", "Triples", "DPAO for", "Takes new"
    yield table(header, (row(*each) for each in MODELS.items()))


def settings():
    described = {name: described_settings(name) for name in MODELS}
    groups = {
        "Training a layered backbone, with KGIN's defaults": described["kgin"]["Training"],
        "Training another model, with BPR's defaults": described["bpr"]["Training"],
        "DPAO": described["kgin"]["With DPAO"],
    } | {name: own["The model"] for name, own in described.items() if "The model" in own}
    for title, rows in groups.items():
        yield f"## {title}"
        cells = ((code(row.name), row.shown_default, row.text) for row in rows)
        yield table(("Setting", "Default", "Meaning"), cells)


def metrics():
    meanings = (defined(f"{name}@10") for name in (*METRICS, VALUE_RECALL))
    yield table(("Metric, at 10", "Meaning"), ((code(name), text) for name, text in meanings))


def routes():
    document = make_app(kg.train(demo_ckg(), "pop"), Access(console=True)).openapi()
    schemas = document["components"]["schemas"]

    def fields(schema, prefix=""):
        """Each field of a JSON body. A list of records stands for their fields."""
        model = schemas[schema["$ref"].rpartition("/")[2]]
        for name, field in model["properties"].items():
            if "$ref" in field.get("items", ()):
                yield from fields(field["items"], f"{name}[].")
            else:
                yield prefix + name, field, name in model.get("required", ())

    def parameters(route):
        asked = [(p["name"], p["schema"], p["required"]) for p in route.get("parameters", ())]
        if body := route.get("requestBody"):
            asked += fields(body["content"]["application/json"]["schema"])
        return {name: row(name, *rest) for name, *rest in asked}

    def row(name, field, is_required):
        form = field.get("anyOf", [field])[0]
        kind = code(*form["enum"]) if "enum" in form else KINDS[form.get("type", "object")]
        if most := form.get("maximum") or form.get("maxItems"):
            kind += f", at most {most:,.0f}"
        return code(name), kind + ", required" * is_required, field.get("description", "")

    header = "Parameter", "Value", "Meaning"
    controls = parameters(document["paths"]["/popular"]["get"])
    for path, methods in sorted(document["paths"].items()):
        yield f"## {path}"
        shown = {}
        for method, route in methods.items():
            own, text = parameters(route), f"**{method.upper()}.** {route['description']}"
            if controls.keys() <= own.keys():
                own = {name: own[name] for name in own if name not in controls}
                text += " It takes the [list controls](#list-controls)."
            yield text
            if own and own != shown:
                yield table(header, own.values())
            shown = own
    yield "## List controls"
    yield table(header, controls.values())
    errors = document["paths"]["/recommend"]["get"]["responses"].items()
    yield '## Errors\n\nAn error is `{"error": text}`, with one of these statuses.'
    yield table(("Status", "Cause"), ((s, e["description"]) for s, e in errors if s != "200"))


def spec_keys():
    parts = {
        "The file": spec.BuildSpec,
        "A table": spec.TableSpec,
        "A column": spec.ColumnSpec,
        "A join": spec.JoinSpec,
        "Records": spec.RecordsSpec,
        "A family": spec.FamilySpec,
    }
    whole = spec.BuildSpec.model_json_schema()
    schemas = {"BuildSpec": whole, **whole["$defs"]}
    for title, part in parts.items():
        yield f"## {title}\n\n{inspect.getdoc(part).splitlines()[0]}"
        rows = []
        for name, field in schemas[part.__name__]["properties"].items():
            choices = field.get("enum") or field.get("anyOf", [{}])[0].get("enum")
            text = field.get("description", "")
            rows.append((code(name), f"{text} One of {code(*choices)}." if choices else text))
        yield table(("Key", "Meaning"), rows)
    yield "## Roles\n\nAny column may also have the role `ignore`."
    roles = ((code(flag), code(*must), code(*may)) for flag, (must, may) in spec.ROLES.items())
    yield table(("Table", "Must have", "May have"), roles)


def stored_files():
    for title, module in {"A graph": ckg_format, "A run": folders, "A study": study}.items():
        yield f"## {title}\n\n{module.__doc__}"
