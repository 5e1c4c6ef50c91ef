import random
from collections import namedtuple

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

Sample = namedtuple("Sample", "x y")
SEED, LENGTH = 0, 6


class Sequences(Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        noise = np.random.rand() + random.random()
        return Sample(torch.full((1 + index % LENGTH,), noise), index % 2)


def pad(batch):
    x = torch.stack([nn.functional.pad(it.x, (0, LENGTH - len(it.x))) for it in batch])
    return Sample(x, torch.tensor([it.y for it in batch]))


def seed_worker(_):
    np.random.seed(torch.initial_seed() % 2**32)


def main():
    torch.manual_seed(SEED)
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    loader = DataLoader(
        Sequences(),
        4,
        True,
        num_workers=2,
        collate_fn=pad,
        worker_init_fn=seed_worker,
        persistent_workers=True,
    )
    model = nn.Linear(LENGTH, 2).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    losses = []
    for _ in range(2):
        for batch in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(batch.x.to(device)), batch.y.to(device))
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "last.pt")
    return losses


if __name__ == "__main__":
    print(main())
