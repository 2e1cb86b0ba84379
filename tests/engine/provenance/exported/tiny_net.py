"""The source of the models in this folder. Their stack traces name its lines, so move none."""

import torch
from torch import nn


class WrongGelu(nn.Module):
    def forward(self, x):
        return nn.functional.gelu(x, approximate="tanh")


class Stem(nn.Module):
    """Its convolution and BatchNorm get fused, and its ReLU is called twice."""

    def __init__(self):
        super().__init__()
        self.conv, self.bn, self.relu = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True)

    def forward(self, x):
        x = self.relu(self.bn(self.conv(x)))
        return {"features": self.relu(x - 0.1)}


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense, self.act, self.dropout = nn.Linear(4, 4), nn.GELU(), nn.Dropout()

    def forward(self, x):
        change = self.dropout(self.act(3 * self.dense(x)))
        return x + change, change.tanh()


class TinyNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = Stem(), nn.Linear(4, 3)
        self.layers = nn.ModuleList(Layer() for _ in range(3))

    @classmethod
    def seeded(cls):
        torch.manual_seed(0)
        net = cls()
        net.stem.bn.running_mean.normal_(0, 0.3)
        net.stem.bn.running_var.uniform_(0.2, 0.5)
        return net.eval()

    def forward(self, x):
        x = self.stem(x)["features"]
        for layer in self.layers:
            x, gate = layer(x)
            x = x * gate
        return self.head(x)


def example():
    return torch.randn(1, 2, 6, 6, generator=torch.Generator().manual_seed(1))
