"""Run kgrec-dpao, RecBole and WarpRec on the same split, threads and machine.

    python benchmarks/beside_peers.py --data FOLDER --out results

Each job runs alone, in its own process, and leaves a JSON file in --out. A job whose file is there
already is not repeated, so an interrupted comparison goes on where it stopped.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import HERE, Result, built_graph, make_parser, print_table, recall_and_ndcg
from peers.environments import PEERS, python_for
from peers.harness import CLOSED_FORM, MODEL_NAMES

import kgrec_dpao as kg
from kgrec_dpao.storage import staged

US = "kgrec"
MODELS = ("lightgcn", "kgin", "kgat")
Rows = Iterator[list[object]]


@dataclass(frozen=True)
class Bench:
    data: Path | None
    out: Path
    threads: int

    def job(self, tool: str, dataset: str, model: str, **flags: float) -> Result:
        words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        path = self.out / f"{dataset}-{model}-{tool}{''.join(words)}--threads={self.threads}.json"
        if not path.exists():
            words += [f"--split={self.split(dataset)}", f"--model={model}", f"--out={path}"]
            self.script(tool, f"run_{tool}.py", *words, f"--threads={self.threads}")
        return json.loads(path.read_text())

    def script(self, tool: str, name: str, *args: object) -> None:
        python, log = sys.executable if tool == US else python_for(tool), self.out / "jobs.log"
        with log.open("a") as file:
            done = subprocess.run(
                [python, HERE / "peers" / name, *map(str, args)],
                env=os.environ | {"OMP_NUM_THREADS": str(self.threads)},
                stdout=file,
                stderr=file,
            )
        if done.returncode:
            sys.exit(f"{name} failed; see {log}.")

    def split(self, dataset: str) -> Path:
        """Our graph, and the same as plain tables in which the items are the first entities."""
        folder = self.out / dataset
        if folder.exists():
            return folder
        ckg = kg.load_ckg(built_graph(dataset, self.data))
        users, items = len(ckg.users), len(ckg.items)
        tables = {"train": ckg.train, "valid": ckg.valid, "test": ckg.test}
        tables["kg"] = ckg.triples - np.array([users, 0, users])
        counts = {"users": users, "items": items}
        counts |= {"entities": items + len(ckg.entities), "relations": len(ckg.relations)}
        with staged(folder) as draft:
            ckg.save(draft / "graph")
            (draft / "counts.json").write_text(json.dumps(counts))
            for name, rows in tables.items():
                np.savetxt(draft / f"{name}.tsv", rows, fmt="%d", delimiter="\t")
        return folder


def epochs(bench: Bench, dataset: str, peers: list[str], seconds: float) -> Rows:
    """Seconds per epoch at each tool's defaults, then at our batch size and depth under BPR.

    A star marks an epoch that is extrapolated from some of its steps.
    """
    for model in MODELS:
        ours = bench.job(US, dataset, model, time_steps=seconds)["settings"]
        equal = {"batch_size": ours["batch_size"], "layers": ours["layers"]}
        for recipe, flags in (("defaults", {}), ("equal", equal)):
            results = {
                tool: bench.job(tool, dataset, model, time_steps=seconds, **flags)
                for tool in (US, *peers)
            }
            for tool, result in results.items():
                settings, epoch = result["settings"], result["seconds_per_epoch"]
                yield [
                    *(model, recipe, tool, f"{settings['batch_size']:,}", settings["layers"]),
                    f"{epoch:,.1f}{'*' if result['extrapolated'] else ''}",
                    f"{epoch / results[US]['seconds_per_epoch']:,.1f}",
                    f"{result['peak_mb']:,.0f}",
                ]


def convergence(bench: Bench, dataset: str, peers: list[str], limit: float) -> Rows:
    """Each tool at its defaults until it stops early, and when we first match its best score."""
    for model in MODELS:
        results = {tool: bench.job(tool, dataset, model, converge=limit) for tool in (*peers, US)}
        for tool, result in results.items():
            best, seconds = result["best_valid_ndcg@10"], result["seconds_to_best"]
            ours = [r["seconds"] for r in results[US]["history"] if r["valid_ndcg@10"] >= best]
            matched = f"{ours[0]:.1f} ({seconds / ours[0]:.0f}×)" if ours else "never"
            yield [
                *(model, tool, f"{best:.4f}"),
                f"{seconds:,.1f}" + ("" if result["converged"] else " (stopped)"),
                "" if tool == US else matched,
                *(recall_and_ndcg(result["test"]), f"{result['peak_mb']:,.0f}"),
            ]


def every_model(bench: Bench, dataset: str, limit: float) -> Rows:
    """RecBole until it stops early or at the limit, and then we with a third of its seconds."""
    for model, their_name in MODEL_NAMES.items():
        theirs = bench.job("recbole", dataset, model, converge=limit)
        if their_name in CLOSED_FORM:  # its solution and one pass of its trainer, which Pop needs
            seconds, ended = theirs["building_seconds"] + theirs["seconds_per_epoch"], True
        else:
            seconds, ended = theirs["history"][-1]["seconds"], theirs["converged"]
        # The budget is checked between steps, so it leaves room for the last one.
        ours = bench.job(US, dataset, model, converge=round(max(0.3 * seconds, 0.1), 1))
        scores = [result["test"]["ndcg@10"] for result in (theirs, ours)]
        yield [
            *(model, f"{scores[0]:.4f}", f"{seconds:.2f}" + ("" if ended else " (stopped)")),
            *(f"{scores[1]:.4f}", f"{ours['seconds']:.2f}", f"{scores[1] / scores[0]:.0%}"),
            f"{ours['seconds'] / seconds:.2f}",
        ]


def metrics(bench: Bench, dataset: str, k: int = 20) -> Rows:
    """Our metrics and RecBole's, of the same recommendations."""
    run = kg.train(built_graph(dataset, bench.data), "ease")
    scored, lists = run.scored_lists(k), np.zeros((len(run.ckg.users), k), dtype=int)
    places = run.ckg.users.positions(scored["user"]), scored["rank"] - 1
    lists[places] = run.ckg.items.positions(scored["item"])
    source, out = bench.out / "lists.npz", bench.out / "metrics.json"
    np.savez(source, lists=lists, held_out=run.ckg.test)
    bench.script("recbole", "recbole_metrics.py", source, out)
    ours = run.evaluate(k)["test"]
    for name, theirs in json.loads(out.read_text()).items():
        own = ours[f"{'hit_rate' if name == 'hit' else name}@{k}"]
        yield [f"{name}@{k}", f"{own:.8f}", f"{theirs:.8f}", f"{abs(own - theirs):.0e}"]


def main() -> None:
    parser, parts = make_parser(__doc__), ["epochs", "convergence", "models", "metrics"]
    add = parser.add_argument
    add("--out", type=Path, required=True)
    add("--parts", nargs="+", choices=parts, default=parts)
    add("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    add("--large", default="alibaba-fashion", help="the data set whose epochs are timed")
    add("--small", default="ml-100k", help="the data set that every tool trains on to the end")
    add("--step-seconds", type=float, default=10, help="how long to time a peer's steps")
    add("--limit", type=float, default=3600, help="seconds for one tool to converge")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    bench = Bench(args.data, args.out.resolve(), args.threads)

    if "epochs" in args.parts:
        print_table(
            ["Model", "Recipe", "Tool", "Batch", "Layers", "s/epoch", "× ours", "Peak MB"],
            epochs(bench, args.large, args.peers, args.step_seconds),
        )
    if "convergence" in args.parts:
        header = ["Model", "Tool", "Best valid nDCG@10", "Seconds to it", "Our seconds to it"]
        print_table(
            [*header, "Test Recall / nDCG@20", "Peak MB"],
            convergence(bench, args.small, args.peers, args.limit),
        )
    if "models" in args.parts:
        header = ["Model", "RecBole's nDCG@10", "Its seconds", "Our nDCG@10", "Our seconds"]
        print_table(
            [*header, "Score ratio", "Time ratio"], every_model(bench, args.small, args.limit)
        )
    if "metrics" in args.parts:
        print_table(["Metric", "Ours", "RecBole", "Gap"], metrics(bench, args.small))


if __name__ == "__main__":
    main()
