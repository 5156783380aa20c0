"""On the demo, whose viewers follow directors and actors, the graph must pay."""

import kgrec_dpao as kg
from kgrec_dpao.graph.builders import demo_ckg


def test_kgin_beats_popularity_and_the_same_training_without_the_graph():
    ckg = demo_ckg()
    runs = kg.train(ckg, "pop"), *(kg.train(ckg, name, epochs=5) for name in ("lightgcn", "kgin"))
    pop, lightgcn, kgin = (run.evaluate(20)["test"]["recall@20"] for run in runs)
    assert kgin > 0.5  # it gets about 0.59
    assert kgin > 3 * pop  # 0.12
    assert kgin > lightgcn  # 0.53
