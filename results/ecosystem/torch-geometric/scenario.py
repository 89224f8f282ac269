"""Two graphs are batched, convolved and pooled, with a gradient back to the weights."""

import torch
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCNConv, global_mean_pool

torch.manual_seed(0)
edges = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
graphs = Batch.from_data_list([Data(x=torch.rand(3, 4), edge_index=edges) for _ in range(2)])
layer = GCNConv(4, 5)
pooled = global_mean_pool(layer(graphs.x, graphs.edge_index), graphs.batch)
assert pooled.shape == (2, 5)
pooled.sum().backward()
assert layer.lin.weight.grad.abs().sum() > 0
