"""An ``ExplainedModel`` from a model that has been built again in torch."""

from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from kgrec_dpao._dgl import dgl
from kgrec_dpao.inference.explained_model import ExplainedModel
from kgrec_dpao.inference.paths import Edges, PathFinder, mean_edges
from kgrec_dpao.inference.stored_model import StoredModel
from kgrec_dpao.scoring.base import Scorer


@runtime_checkable
class HasIntents(Protocol):
    """A model that describes users as mixtures of intents, as KGIN does."""

    def intents_of(self, user: Tensor) -> tuple[Tensor, Tensor]:
        """The user's attention on each intent, and each intent's attention on each relation."""


def from_layers(stored: StoredModel, scorer: Scorer) -> ExplainedModel:
    kind, data = stored.model_class, stored.data
    triples = kind.needs_triples or kind.uses_triples
    depths = stored.arrays["depths"] if kind.depth_sides or stored.spec["dpao"] else None
    plain = ExplainedModel(
        data, scorer, PathFinder(mean_edges(data, triples), data.n_nodes), triples, depths
    )
    if plain.user_encoder is None:
        return plain
    model = stored.encoder.model
    columns = *model.graph.edges(), model.graph.edata[dgl.ETYPE], model.edge_strengths()
    edges = Edges(*(column.numpy(force=True) for column in columns))
    triples = bool((edges.etypes < len(data.schema.triple_edge_types)).any())
    layered = replace(plain, finder=PathFinder(edges, data.n_nodes), reads_triples=triples)
    if not isinstance(model, HasIntents):
        return layered

    def intents_of(user: Any) -> tuple[np.ndarray, np.ndarray]:
        shares, relations = model.intents_of(torch.as_tensor(user))
        return shares.numpy(force=True), relations.numpy(force=True)

    return replace(layered, intents_of=intents_of)
