"""What the page of an ``auto`` run says about its parts."""

from kgrec_dpao.reports.page import Table
from kgrec_dpao.reports.tables import number, with_margin
from kgrec_dpao.reports.verdicts import counted, listed, settings_text
from kgrec_dpao.runs.record import RunRecord


def parts_in_words(record: RunRecord) -> str:
    closed_form, graph = part_names(record)
    share = _graph_share(record)
    first = f"It blends {closed_form} ({1 - share:.0%} of the weight) with {graph} ({share:.0%})"
    if not 0.005 < share < 0.995:
        used, unused = (closed_form, graph) if share < 0.5 else (graph, closed_form)
        first = f"Its blend is {used} alone, since {unused} added nothing on validation"
    if "second_stage" not in record:
        return f"{first}. It has no second stage."
    if not record["second_stage"]["kept"]:
        return f"{first}. A second stage was tried, and dropped since it gained too little."
    others = [spec["backbone"] for spec in record.get("other_parts", {}).values()]
    return f"{first}. A second stage reorders the candidates of {listed(['the blend', *others])}."


def part_names(record: RunRecord) -> tuple[str, str]:
    closed_form, graph = record["closed_form_part"], record["graph_part"]
    return closed_form["backbone"], graph["backbone"] + "+dpao" * graph["dpao"]


def parts_table(record: RunRecord) -> Table:
    (closed_form, graph), blend = part_names(record), record["blend"]
    scores, share = blend["valid"], _graph_share(record)
    own = record["closed_form_part"]["settings"]
    settings = settings_text({key: value for key, value in own.items() if value is not None})
    rows = [
        [
            closed_form,
            number(scores["closed_form"]),
            f"Closed form, with {1 - share:.0%} of the weight: {settings}",
        ],
        [graph, number(scores["graph"]), f"Graph model, with {share:.0%} of the weight"],
        ["blend", number(scores["chosen"]), "The weighted sum of both"],
    ]
    caption = (
        "A blend that scores no more than its better part could be replaced by that part. These "
        "scores made the choices, so they are somewhat optimistic."
    )
    for spec in record.get("other_parts", {}).values():
        rows.append([spec["backbone"], "", "Nominates more candidates for the second stage"])
    if stage := record.get("second_stage"):
        gain = with_margin(stage["score"] - stage["blend_score"], stage["margin"], "+.4f")
        role = (
            f"{'Kept' if stage['kept'] else 'Dropped'}. {counted(stage['trees'], 'tree')} reorder "
            f"the candidates, for {gain} over the blend on "
            f"{counted(stage['held_back_users'], 'held-back user')}"
        )
        rows.append(["second stage", number(stage["score"]), role])
        caption += " The second stage is kept if it gains half of its ±, which is weak evidence."
    return Table("Parts", ["Part", f"Validation {blend['metric']}", "What it does"], rows, caption)


def trials_table(record: RunRecord) -> Table:
    rows = []
    for trial in record["blend"]["trials"]:
        settings = {key: value for key, value in trial.items() if key not in ("backbone", "score")}
        rows.append([trial["backbone"], number(trial["score"]), settings_text(settings)])
    header = ["Model", f"Validation {record['blend']['metric']}", "Settings"]
    return Table("Trials", header, rows, "The best trial of each model went into the blend.")


def _graph_share(record: RunRecord) -> float:
    weight = record["blend"]["weights"]["weight"]
    return weight / (1 + weight)
