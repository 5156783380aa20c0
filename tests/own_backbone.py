"""A researcher's module. Tests copy it to their working folder, where nothing has imported it."""

import torch
from pydantic import Field

from kgrec_dpao._dgl import dgl
from kgrec_dpao.models import BackboneConfig, LayeredBackbone, LogRange, mean_pool, message_graph

GAIN = 1.0


class Scale(torch.nn.Module):
    def forward(self, h):
        return GAIN * h


class Config(BackboneConfig):
    keep: float = Field(0.5, gt=0, le=1)


class Damped(LayeredBackbone):
    Config = Config
    uses_triples = takes_new_users = True
    search = {"keep": LogRange(0.1, 1.0)}  # noqa: RUF012

    def __init__(self, data, config):
        super().__init__(data, config, message_graph(data))
        self.scale = Scale()

    def propagate(self, hop, graph, h):
        return self.config.keep * self.scale(dgl.ops.copy_u_mean(graph, h))

    def pool(self, layers, depths):
        return mean_pool(layers, depths)
