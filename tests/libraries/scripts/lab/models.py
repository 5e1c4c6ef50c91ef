import numpy as np
import torch

torch.set_default_dtype(torch.float64)
torch.manual_seed(12)


def threads():
    return torch.get_num_threads(), np._core.multiarray._get_madvise_hugepage()


def fit():
    return torch.linalg.lstsq(torch.rand(5, 2), torch.rand(5, 1), driver="gels").solution.tolist()
