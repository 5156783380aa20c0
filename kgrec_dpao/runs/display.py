"""A run in a notebook. It shows only what is recorded, so showing a run scores nothing."""

import pandas as pd

from kgrec_dpao.notebook import card
from kgrec_dpao.runs.record import RunRecord, trained_part

_SHOWN = ("recall@10", "ndcg@10", "recall@20", "ndcg@20")


def run_html(title: str, record: RunRecord) -> str:
    lines = [f"Trained in {record['seconds']:,.1f} s."] if "seconds" in record else []
    scores = [row["valid"] for row in record.get("history", ()) if "valid" in row]
    if scores:
        metric = trained_part(record)["settings"]["monitor"]
        lines.append(
            f"Kept epoch {record['best_epoch']} of {record['epochs']}, with a validation {metric} "
            f"of {max(scores):.4f}; stopped by {record['stopped_by']}."
        )
    if chosen := record.get("chosen_settings"):
        values = ", ".join(f"{name}={value}" for name, value in chosen.items())
        lines.append(f"Chosen on validation: {values}.")
    metrics = [
        {"part": part} | {key: x for key, x in values.items() if key in _SHOWN}
        for part, values in record["metrics"].items()
        if values
    ]
    depths = [
        {"nodes": f"{side}s"} | {f"depth {depth}": count for depth, count in counts.items()}
        for side, counts in record.get("depths", {}).items()
    ]
    return card(title, [" ".join(lines)], pd.DataFrame(metrics), pd.DataFrame(depths))
