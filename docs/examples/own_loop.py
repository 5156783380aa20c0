"""Train KGINConv in your own loop, with DGL's DataLoader and a depth for every node."""

import torch
import torch.nn.functional as F

import kgrec_dpao as kg
from kgrec_dpao.models import sum_pool
from kgrec_dpao.nn import DepthSampler, KGINConv

import dgl  # isort: skip  (after kgrec_dpao.nn, which makes DGL 2.1 load beside a recent torch)

graph = kg.load_ckg("demo").graph
tables = torch.nn.ParameterDict(
    {t: 0.1 * torch.randn(graph.num_nodes(t), 32) for t in graph.ntypes}
)
conv = KGINConv(32, graph.canonical_etypes)
optimiser = torch.optim.Adam([*tables.values(), *conv.parameters()], lr=0.02)
depths = {t: torch.randint(1, 4, (graph.num_nodes(t),)) for t in ("user", "item")}
sampler = dgl.dataloading.as_edge_prediction_sampler(DepthSampler(depths, fanouts=[10, 10, 10]))
edges = {"interacts": torch.arange(graph.num_edges("interacts"))}
loader = dgl.dataloading.DataLoader(graph, edges, sampler, batch_size=512, shuffle=True)

losses = []
for _epoch in range(3):
    for input_nodes, pairs, blocks in loader:
        layers = [{t: tables[t][ids] for t, ids in input_nodes.items()}]
        for block in blocks:
            layers.append(conv(block, layers[-1]))
        out = {}
        for t in depths:  # the seeds lead the rows of every layer
            seeds = pairs.nodes[t].data[dgl.NID]
            out[t] = sum_pool([h[t][: len(seeds)] for h in layers], depths[t][seeds])
        users, items = pairs.edges(etype="interacts")
        loss = F.cross_entropy(out["user"][users] @ out["item"].T, items)  # in-batch negatives
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
print(f"The loss fell from {losses[0]:.2f} to {losses[-1]:.2f}.")
