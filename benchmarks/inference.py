"""Inference: whether explanations are faithful, what diversity costs, and how well fold-in works.

python benchmarks/inference.py --data FOLDER [--parts faithfulness reasons diversity fold-in]
"""

from dataclasses import replace
from itertools import islice, pairwise

import numpy as np
import torch
from common import built_graph, make_parser, print_table

import kgrec_dpao as kg
from kgrec_dpao.evaluation.splits import held_out_part
from kgrec_dpao.inference.recommender import Recommender
from kgrec_dpao.machine import reusing_memory, using_threads
from kgrec_dpao.pipeline.plan import make_plan

PATHS, PAIRS = 3, 40


def without(run: kg.Run, *parts: str) -> kg.Run:
    """The run with lists that know nothing of these held-out parts."""
    ckg = run.ckg
    events = ckg.events and ckg.events._replace(
        **{part: ckg.events.test.where(np.arange(0)) for part in parts}
    )
    ckg = replace(ckg, events=events, **dict.fromkeys(parts, ckg.test[:0]))
    return kg.Run(replace(run.state, ckg=ckg))


def score_without(recommender: Recommender, paths: list[list[int]], user: int, item: int) -> float:
    """The score from the same weights, or from EASE solved again, without the paths' edges."""
    data, spec, cpu = recommender.data, recommender.spec, torch.device("cpu")
    plan = make_plan(spec["backbone"], spec["dpao"], spec["settings"])
    gone = [min(edge) * data.n_nodes + max(edge) for path in paths for edge in pairwise(path)]

    def is_kept(ends: np.ndarray) -> np.ndarray:
        return ~np.isin(ends.min(1) * data.n_nodes + ends.max(1), gone)

    pairs = data.pairs[is_kept(data.pairs + np.array([0, data.n_users]))]
    data = replace(data, pairs=pairs, triples=data.triples[is_kept(data.triples[:, ::2])])
    if plan.training is None:
        return float(plan.model(plan.config).fit(data, cpu).score(np.array([user]))[0, item])
    model, nodes = (
        replace(recommender.stored, data=data).model,
        torch.tensor([user, data.n_users + item]),
    )
    encoder = recommender.stored.encoder
    own, other = encoder.pooled(model(nodes, model.max_depth), encoder.depths[nodes])
    return float(own @ other)


def as_shown(path: list[int], n_users: int) -> list[int]:
    """An explanation merges the paths that differ only in the other user."""
    return path[:2] if path[2] < n_users else path


def faithfulness(run: kg.Run) -> list[object]:
    """How far a first recommendation's score falls without the shown paths, and without others."""
    run = without(run, "valid", "test")
    recommender, ckg, rng, drops = run.state.recommender, run.ckg, np.random.default_rng(0), []
    explainer, data = recommender.explainer, recommender.data
    firsts = {"user": (0, ckg.users), "item": (data.n_users, ckg.items)}
    firsts["entity"] = data.item_nodes.stop, ckg.entities
    for user in rng.choice(data.n_users, PAIRS, replace=False):
        best = run.recommend(ckg.users[user], 1).iloc[0]
        item, query = int(ckg.items.positions([best["item"]])[0]), explainer.known_user(user)
        shown = [
            [firsts[kind][0] + firsts[kind][1].positions([id_])[0] for kind, id_ in nodes]
            for path in run.explain(best["user"], best["item"], PATHS, name_users=True)["paths"]
            for nodes in [zip(path["types"], path["nodes"], strict=True)]
        ]
        paths = explainer.paths(explainer.finder, query, item)
        src, told = explainer.finder.edges.src, [as_shown(path, data.n_users) for path in shown]
        every = (
            [
                user,
                query.sources[start] + data.n_users,
                src[middle],
                *([src[end]] if end >= 0 else []),
            ]
            for start, middle, end in rng.permutation(np.column_stack(paths[:3])).tolist()
        )
        unshown = ([*map(int, path)] for path in every if as_shown(path, data.n_users) not in told)
        others = list(islice(unshown, len(shown)))
        if shown and len(others) == len(shown):
            drops.append(
                [best["score"] - score_without(recommender, p, user, item) for p in (shown, others)]
            )
    top, other = np.mean(drops, axis=0)
    return [
        run.record["backbone"],
        len(drops),
        f"{top:.4f}",
        f"{other:.4f}",
        f"{top / abs(other):.1f}",
    ]


def shared_values(run: kg.Run) -> list[object]:
    """How far the score falls without the triple that a reason names, and without another."""
    run = without(run, "valid", "test")
    recommender, ckg, rng, drops = run.state.recommender, run.ckg, np.random.default_rng(0), []
    data, users = recommender.data, rng.choice(recommender.data.n_users, PAIRS, replace=False)
    for user in users:
        best = run.recommend(ckg.users[user], 1).iloc[0]
        item, reasons = (
            int(ckg.items.positions([best["item"]])[0]),
            run.explain(best["user"], best["item"])["reasons"],
        )
        values = [reason["shared"]["value"] for reason in reasons if "shared" in reason]
        node = data.n_users + item
        tails = np.unique(data.triples[data.triples[:, 0] == node, 2])
        tails = tails[tails >= data.item_nodes.stop]
        labels = np.array([recommender.ids.model_node(tail)[2] for tail in tails.tolist()])
        is_named = np.isin(labels, [value for value in values if value])
        if is_named.any() and not is_named.all():
            edges = ([[node, rng.choice(tails[marks])]] for marks in (is_named, ~is_named))
            whole = score_without(recommender, [], user, item)
            drops.append([whole - score_without(recommender, edge, user, item) for edge in edges])
    falls = np.array(drops)
    return [
        len(falls),
        *(f"{x:.4f}" for x in falls.mean(0)),
        *(f"{x:.0%}" for x in (falls > 0).mean(0)),
    ]


def diversity(run: kg.Run, weight: float) -> list[object]:
    """What a weight of MMR costs in accuracy, and how many genres it brings into ten films."""
    ckg, test = run.ckg, held_out_part(run.ckg, "test")
    table = without(run, "test").recommend(ckg.users.ids(test.users), 10, diversity=weight)
    lists, attributes = (
        ckg.items.positions(table["item"]).reshape(-1, 10),
        run.state.recommender.attributes,
    )
    genres = attributes.named("genres").groups.toarray()[lists].any(1)
    ndcg = test.metrics(lists, [10])["ndcg@10"].mean()
    return [weight, f"{ndcg:.4f}", f"{genres.sum(1).mean():.1f}"]


def fold_in(ckg: kg.CKG, backbone: str, dpao: bool, seconds: float) -> list[object]:
    """A tenth of the users, scored by a model that trained on them and by one that did not."""
    test = held_out_part(ckg, "test").sample(len(ckg.users) // 10)
    parts = {name: getattr(ckg, name) for name in ("train", "valid")}
    without = replace(ckg, **{k: v[~np.isin(v[:, 0], test.users)] for k, v in parts.items()})
    known, blind = (
        kg.train(graph, backbone, dpao, time_budget=seconds) for graph in (ckg, without)
    )
    history, lists = ckg.training_graph().interactions, []
    for user in test.users:  # both see the training items, and neither lists validation items
        had, seen = (ckg.items.ids(matrix[[user]].indices) for matrix in (history, test.seen))
        lists.append(ckg.items.positions(blind.recommend(history=had, never=seen, k=20)["item"]))
    trained = test.scores(known.scorer, "ndcg@20").mean()
    folded = test.metrics(np.array(lists), [20])["ndcg@20"].mean()
    return [
        backbone + " --dpao" * dpao,
        f"{trained:.4f}",
        f"{folded:.4f}",
        f"{folded / trained:.0%}",
    ]


def main() -> None:
    parser, parts = make_parser(__doc__), ["faithfulness", "reasons", "diversity", "fold-in"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seconds", type=float, default=40, help="for each training")
    args = parser.parse_args()
    with using_threads(args.threads), reusing_memory():
        if "faithfulness" in args.parts:
            graph = built_graph("ml-100k", args.data)
            runs = (
                kg.train(graph, name, time_budget=args.seconds / 2)
                for name in ("kgin", "kgat", "ease")
            )
            header = ["Model", "Pairs", "Fall without the top paths", "Without others", "Ratio"]
            print_table(header, map(faithfulness, runs))
        if "reasons" in args.parts:
            graphs = {name: built_graph(name, args.data) for name in ("ml-latest-small", "ml-100k")}
            rows = (
                [name, *shared_values(kg.train(graph, "kgin", epochs=10))]
                for name, graph in graphs.items()
            )
            header = ["Mean fall: named", "Another", "Share that fall: named", "Another"]
            print_table(["Data", "Pairs", *header], rows)
        if "diversity" in args.parts:
            run = kg.train(built_graph("ml-latest-small", args.data), "ease")
            rows = (diversity(run, weight) for weight in (0, 0.3, 0.5, 0.7))
            print_table(["Diversity", "Test nDCG@10", "Genres in a list"], rows)
        if "fold-in" in args.parts:
            ckg = kg.load_ckg(built_graph("ml-1m-dbpedia", args.data))
            cases = [("kgin", True), ("kgat", False), ("lightgcn", False), ("ease", False)]
            rows = (fold_in(ckg, *case, args.seconds) for case in cases)
            print_table(["Model", "Trained on", "Folded in", "Share"], rows)


if __name__ == "__main__":
    main()
