"""On the demo, whose viewers follow directors and actors, the graph must pay."""

import kgrec_dpao as kg
from kgrec_dpao.graph.builders import demo_ckg


def test_kgin_beats_popularity_and_the_same_training_without_the_graph():
    ckg = demo_ckg()
    runs = kg.train(ckg, "pop"), *(kg.train(ckg, name, epochs=5) for name in ("lightgcn", "kgin"))
    pop, lightgcn, kgin = (run.evaluate(20)["test"]["recall@20"] for run in runs)
    assert kgin > 0.3
    assert kgin > 2 * pop
    assert kgin > 1.05 * lightgcn
