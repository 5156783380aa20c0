"""Time or train one of our own models, and write a result in the same form as the peers'."""

from dataclasses import replace
from statistics import fmean

import torch
from harness import CLOSED_FORM, MODEL_NAMES, Options, Result, Stopwatch, write_result

import kgrec_dpao as kg

TIMED_EPOCHS = 4  # the first also derives the graph's views, and is not counted


def settings_of(options: Options) -> Result:
    """Our defaults; with a batch size, that size under the peers' loss."""
    settings: Result = {"depth": options.layers} if options.layers else {}
    if options.batch_size:
        settings |= {"batch_size": options.batch_size, "loss": "bpr"}
        if options.model == "kgat":
            settings["transr_share"] = 1  # the peers' KGAT epochs include a whole TransR pass
    return settings | {"seed": options.seed, "threads": options.threads}


def time_epochs(ckg: kg.CKG, options: Options) -> tuple[kg.Run, Result]:
    unvalidated = replace(ckg, valid=ckg.valid[:0])
    run = kg.train(unvalidated, options.model, epochs=TIMED_EPOCHS, **settings_of(options))
    seconds = fmean(row["train_seconds"] for row in run.record["history"][1:])
    return run, {"seconds_per_epoch": seconds, "extrapolated": False}


def converge(ckg: kg.CKG, options: Options) -> tuple[kg.Run, Result]:
    validation: Result = {"monitor": "ndcg@10", "validation_users": len(ckg.users)}
    if MODEL_NAMES[options.model] in CLOSED_FORM:
        validation = {}
    run = kg.train(
        ckg, options.model, time_budget=options.converge, **validation, **settings_of(options)
    )
    measured = {"seconds": run.record["seconds"], "test": run.evaluate([10, 20])["test"]}
    if "history" not in run.record:
        return run, measured
    history = [
        {"epoch": row["epoch"], "seconds": row["seconds"], "valid_ndcg@10": row["valid"]}
        for row in run.record["history"]
    ]
    best = history[run.record["best_epoch"] - 1]
    return run, measured | {
        "seconds_per_epoch": run.record["seconds_per_epoch"],
        "history": history,
        "best_valid_ndcg@10": best["valid_ndcg@10"],
        "seconds_to_best": best["seconds"],
        "converged": run.record["stopped_by"] == "patience",
    }


def main() -> None:
    options, setup = Options.parse(__doc__), Stopwatch()
    with setup.running():
        ckg = kg.load_ckg(options.split / "graph")
        torch.optim.Adam([torch.zeros(1)])  # torch's first optimiser takes seconds of imports
    run, measured = (converge if options.converge else time_epochs)(ckg, options)
    settings = run.record["settings"]
    layers = {"layers": settings.get("depth")}
    write_result("kgrec-dpao", options, settings | layers, setup, measured)


if __name__ == "__main__":
    main()
