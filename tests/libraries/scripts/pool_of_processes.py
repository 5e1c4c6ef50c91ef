import multiprocessing as mp
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache, partial

import numpy as np
from tqdm import tqdm

DATA = None


@lru_cache
def weights(count):
    return np.linspace(0, 1, count)


def load(size):
    global DATA
    DATA = np.arange(size)


def bootstrap(seed, count):
    return float(np.random.default_rng(seed).choice(DATA, count) @ weights(count))


def main():
    load(50)
    with mp.Pool(2) as pool:
        forked = list(tqdm(pool.imap(partial(bootstrap, count=5), range(4)), total=4))
    with ProcessPoolExecutor(1, mp.get_context("spawn"), load, (20,)) as executor:
        spawned = list(executor.map(bootstrap, range(2), [3, 4]))
    return forked, spawned


if __name__ == "__main__":
    print(main())
