"""The parts of a depth study's page."""

from collections.abc import Mapping
from typing import Any

from kgrec_dpao.reports import figures
from kgrec_dpao.reports.depth_figures import dpao_parts
from kgrec_dpao.reports.page import Part, Table
from kgrec_dpao.reports.tables import GAP_COLUMNS, gap_cells, how_to_read, number
from kgrec_dpao.studies.comparing import BASELINES
from kgrec_dpao.studies.depth_frontier import frontier_parts

Row = Mapping[str, Any]


def depth_study_parts(results: Row) -> list[Part]:
    metric, arms = results["metric"], {row["name"]: row for row in results["arms"]}
    fixed, dpao = arms[results["best_fixed"]], arms["dpao"]
    # The simple models can be so far off that, on one axis, the gaps that matter would be dots.
    drawn = (name for name in arms if name != "dpao" and name not in BASELINES)
    gaps = {name: arms[name]["dpao_ahead_by"] for name in drawn}
    caption = (
        f"DPAO pays only if it is ahead of {fixed['name']}, the best fixed depth on validation, "
        "and of the controls. Simple models are in the table alone."
    )
    return [
        _scores(arms, metric),
        *figures.relative_gaps(gaps, "DPAO against each arm", f"DPAO's gain in {metric}", caption),
        *(frontier_parts(results["frontier"], metric) if "frontier" in results else []),
        _costs(arms),
        figures.by_activity(dpao, fixed, metric),
        *dpao_parts(dpao, metric),
        *figures.learning_curves([dpao, fixed], metric),
    ]


def _scores(arms: Mapping[str, Row], metric: str) -> Table:
    cells = []
    for name, row in arms.items():
        outcome, *gap = gap_cells(row.get("dpao_ahead_by"))
        cells.append([name, outcome, number(row["score"]), number(row["deviation"]), *gap])
    header = ["Arm", "DPAO against it", f"Test {metric}", "SD of seeds", *GAP_COLUMNS]
    outcomes = how_to_read([row.get("dpao_ahead_by") for row in arms.values()])
    return Table(
        "Arms", header, cells, f"DPAO against each other way to read the layers. {outcomes}"
    )


def _costs(arms: Mapping[str, Row]) -> Table:
    cells = [
        [
            *(name, row["about"], number(row.get("valid")), number(row["seconds"], ".1f")),
            *(number(row.get("policy_seconds"), ".1f"), number(row.get("sampled_edges"), ",.0f")),
        ]
        for name, row in arms.items()
    ]
    header = ["Arm", "What it is", "Validation", "Seconds", "Policy seconds", "Sampled edges"]
    caption = (
        "Of two arms that score alike, prefer the cheaper. No validation user is scored with "
        "weights that were fitted to them."
    )
    return Table("Costs", header, cells, caption)
