"""What a run's page says about its parts, if it has any."""

from kgrec_dpao.auto.logs import SECOND_STAGE, in_words
from kgrec_dpao.printable import counted
from kgrec_dpao.reports.page import Table
from kgrec_dpao.reports.tables import number, with_margin
from kgrec_dpao.reports.verdicts import listed, settings_text
from kgrec_dpao.runs.record import RunRecord
from kgrec_dpao.scoring.blend import CLOSED_FORM, GRAPH
from kgrec_dpao.scoring.candidates import BLEND


def parts_in_words(record: RunRecord) -> str:
    if "selection" not in record:
        return ""
    names = dict.fromkeys(part["backbone"] for part in record["parts"].values())
    return " ".join([f"It is made of {listed([*names])}.", next(in_words(record["selection"]))])


def parts_tables(record: RunRecord) -> list[Table]:
    if "selection" not in record:
        return []
    selection, roles = record["selection"], _roles(record)
    rows = [
        [
            row["name"],
            number(row["score"]),
            with_margin(row["gap"], row["margin"], "+.4f") if row.get("gap") else "",
            roles.get(row["name"], "A simple rule" if row["is_rule"] else "Nominates candidates"),
        ]
        for row in selection["choices"]
    ]
    header = [
        "Choice",
        f"Validation {selection['metric']}",
        f"Lead of {selection['chosen']}",
        "What it is",
    ]
    caption = "These scores made the choices, so they are somewhat optimistic."
    return [Table("Parts", header, rows, caption)]


def trials_tables(record: RunRecord) -> list[Table]:
    if "blend" not in record:
        return []
    rows = []
    for trial in record["blend"]["trials"]:
        settings = {key: value for key, value in trial.items() if key not in ("backbone", "score")}
        rows.append([trial["backbone"], number(trial["score"]), settings_text(settings)])
    header = ["Model", f"Validation {record['blend']['metric']}", "Settings"]
    return [Table("Trials", header, rows, "The best trial of each model went into the blend.")]


def _roles(record: RunRecord) -> dict[str, str]:
    names, roles = {role: part["backbone"] for role, part in record["parts"].items()}, {}
    if part := record["parts"].get(CLOSED_FORM):
        settings = {key: value for key, value in part["settings"].items() if value is not None}
        roles[names[CLOSED_FORM]] = f"Closed form: {settings_text(settings)}"
    if "blend" in record:
        weight = record["blend"]["weights"]["weight"]
        share, roles[names[GRAPH]] = weight / (1 + weight), "Graph model"
        roles[BLEND] = f"{names[CLOSED_FORM]} ({1 - share:.0%} of the weight) and {names[GRAPH]}"
    if stage := record.get("second_stage"):
        models = listed([*names.values()])
        role = f"{counted(stage['trees'], 'tree')} reorder the candidates of {models}"
        roles[SECOND_STAGE] = role if stage["kept"] else "Dropped, since it gained too little"
    return roles
