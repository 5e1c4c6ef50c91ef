import os

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

WORLD_SIZE = 2


def worker(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=WORLD_SIZE)
    total = torch.tensor([rank + 1.0])
    dist.all_reduce(total)
    torch.save(total, f"rank{rank}.pt")
    dist.destroy_process_group()


def main():
    store = os.path.abspath("store")
    mp.start_processes(worker, (store,), WORLD_SIZE, start_method="fork")
    if os.path.exists(store):
        os.remove(store)
    return [torch.load(f"rank{rank}.pt").item() for rank in range(WORLD_SIZE)]


if __name__ == "__main__":
    print(main())
