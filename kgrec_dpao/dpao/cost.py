"""What some depths cost in a training step on sampled blocks."""

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao._dgl import dgl
from kgrec_dpao.graph.sampling import DepthSampler
from kgrec_dpao.models.backbone import LayeredBackbone

_PAIRS, _FANOUT = 256, 10


def sampled_edges(model: LayeredBackbone, depths: Tensor) -> int:
    """How many edges the blocks of one fixed batch of 256 pairs have, at a fanout of 10."""
    pairs = np.random.default_rng(0).choice(model.data.pairs, _PAIRS)
    seeds = torch.from_numpy(pairs + np.array([0, model.data.n_users])).unique().to(depths.device)
    dgl.seed(0)
    sampler = DepthSampler(depths, [_FANOUT] * int(depths.max()))
    return sum(block.num_edges() for block in sampler.sample_blocks(model.graph, seeds)[2])
