from dataclasses import dataclass

import torch
from torch import nn


@dataclass
class Config:
    width: int = 4
    dropout: float = 0.1


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * x.sigmoid() * (1 + x * (1 - x.sigmoid()))


class Net(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.layers = nn.Sequential(nn.Linear(2, config.width), nn.Dropout(config.dropout))

    def forward(self, x):
        return Swish.apply(self.layers(x))


@torch.no_grad()
def evaluate(model):
    return model.eval()(torch.ones(1, 2))


def main():
    torch.manual_seed(2)
    model = Net(Config())
    model(torch.ones(3, 2)).sum().backward()
    torch.save(model, "model.pt")
    loaded = torch.load("model.pt", weights_only=False)
    return isinstance(loaded, Net), loaded.config, evaluate(loaded), model.layers[0].weight.grad, loaded


if __name__ == "__main__":
    print(main())
