from typing import NamedTuple

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info


class Pair(NamedTuple):
    x: torch.Tensor
    worker: int


class Stream(IterableDataset):
    def __init__(self, transform):
        self.transform = transform

    def __iter__(self):
        for _ in range(4):
            yield Pair(self.transform(torch.rand(2)), get_worker_info().id)


def center(x):
    return x - 0.5


def main():
    torch.manual_seed(1)
    return list(DataLoader(Stream(center), batch_size=2, num_workers=1, multiprocessing_context="spawn"))


if __name__ == "__main__":
    print(main())
