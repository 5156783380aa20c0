"""The blocks from which DPAO's rounds compute their nodes' layers."""

from kgrec_dpao.graph.blocks import Subgraph, sample_from_heterograph
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.models.base import TrainedModel

# The rounds keep their blocks, and DGL keeps an index per edge type and destination node.
_MOST_EDGES, _MOST_INDEX_ENTRIES = 5_000_000, 50_000_000


def round_blocks(model: TrainedModel) -> list[Subgraph] | None:
    """Blocks that reach the greatest depth from every user and item, since a round scores them all.

    The graph stays the same during the rounds, so they are sampled once. None stands for the
    model's own pass, which gives the same layers: on a large graph the blocks would hold most
    edges several times over.
    """
    if not (isinstance(model, LayeredBackbone) and model.is_local):
        return None
    if model.graph.num_edges() > _MOST_EDGES:
        return None
    data = model.data
    index_entries = len(data.graph.canonical_etypes) * max(data.schema.sizes.values())
    if index_entries > _MOST_INDEX_ENTRIES:
        return None
    return sample_from_heterograph(data, model.graph, model.constant_depths())
