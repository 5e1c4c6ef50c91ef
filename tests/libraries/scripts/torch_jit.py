import io

import torch
from torch import nn


def gate(x: torch.Tensor, limit: float) -> torch.Tensor:
    return x if x.sum() > limit else -x


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, x):
        for _ in range(2):
            x = gate(self.layer(x), 0.5)
        return x


def main():
    torch.manual_seed(3)
    scripted = torch.jit.script(Cell())
    loaded = torch.jit.load(io.BytesIO(scripted.save_to_buffer()))
    return loaded(torch.ones(3)).tolist(), scripted.code


if __name__ == "__main__":
    print(main())
