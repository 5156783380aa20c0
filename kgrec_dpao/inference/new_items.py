"""Item cold start: embeddings for items that were added after training, from their triples."""

from dataclasses import replace

import numpy as np
import torch

from kgrec_dpao.dpao.states import states_of
from kgrec_dpao.graph.item_links import item_links
from kgrec_dpao.graph.training_graph import TrainingGraph
from kgrec_dpao.inference.stored_model import StoredModel
from kgrec_dpao.models.backbone import LayeredBackbone
from kgrec_dpao.scoring.base import Arrays, Scorer, unprefixed
from kgrec_dpao.scoring.depths import DepthChooser
from kgrec_dpao.scoring.embeddings import HasEmbeddings, hop_weights_of, with_hop_weights
from kgrec_dpao.scoring.hop_weights import HopWeights
from kgrec_dpao.training.config import BackboneTrainerConfig
from kgrec_dpao.training.trainers import make_trainer


def with_new_items(
    scorer: Scorer, stored: StoredModel, data: TrainingGraph
) -> tuple[Scorer, Arrays]:
    """The scorer and the weights for ``data``, which has further items after the stored model's.

    A new item's own embedding is zero, so its vector is what the layers aggregate from its
    triples and its features, at the depth that DPAO's item agent gives it.
    Other nodes keep their vectors.
    """
    assert isinstance(scorer, HasEmbeddings)
    nodes = range(stored.data.item_nodes.stop, data.item_nodes.stop)
    places, arrays = [nodes.start] * len(nodes), dict(stored.arrays)
    arrays["backbone.embeddings"] = np.insert(arrays["backbone.embeddings"], places, 0, axis=0)
    actions = _actions(replace(stored, arrays=arrays, data=data), nodes)
    arrays |= {name: np.concatenate([arrays[name], rows]) for name, rows in actions.items()}

    encoder = replace(stored, arrays=arrays, data=data).encoder
    rows = torch.tensor(nodes, device=encoder.device)
    vectors = encoder.vectors_of(rows).numpy(force=True)
    layers = [layer[rows].numpy(force=True) for layer in encoder.layers]
    scorer = scorer.with_embeddings(scorer.embeddings().with_items(vectors, layers))
    if hops := hop_weights_of(scorer):
        hops = HopWeights.from_heads(hops.heads(), data.histories, item_links(data))
        scorer = with_hop_weights(scorer, hops)
    return scorer, arrays


def _actions(grown: StoredModel, nodes: range) -> Arrays:
    """The new items' rows of ``depths``, which are among the known items', and of any weights."""
    depths = np.unique(grown.arrays["depths"][grown.data.n_users :])
    actions = {"depths": depths[:1].repeat(len(nodes))}
    if "layer_weights" in grown.arrays:  # a run of format 3
        usual = grown.arrays["layer_weights"][grown.data.n_users :].mean(0)
        actions["layer_weights"] = np.tile(usual, (len(nodes), 1))
    if len(depths) == 1:
        return actions

    model, settings = grown.model, grown.spec["settings"]
    assert isinstance(model, LayeredBackbone)
    config = BackboneTrainerConfig.pick(settings).sized_for(grown.data)
    readout = make_trainer(model, config).readout(model.max_depth)
    states = states_of(model, readout, settings.get("state", "embedding"))[nodes.start :]
    agent = DepthChooser(depths, unprefixed("agents.item.", grown.arrays))
    return actions | {"depths": agent.greedy(states.numpy(force=True))}
