import random

import numpy as np
import torch

SEED = 42
random.seed(SEED)
np.random.seed(SEED)
torch.manual_seed(SEED)


def main():
    return random.random(), np.random.rand(), torch.rand(1).item()


if __name__ == "__main__":
    print(main())
