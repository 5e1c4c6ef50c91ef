import numpy as np
from numba import njit, vectorize

BETA = 0.4


@vectorize(["float64(float64)"])
def acceptance(change):
    return min(1.0, np.exp(-BETA * change))


@njit
def flip(spins, at):
    if np.random.rand() < acceptance(2.0 * spins[at] * (spins[at - 1] + spins[(at + 1) % len(spins)])):
        spins[at] *= -1


@njit
def simulate(spins, steps):
    np.random.seed(11)
    for step in range(steps):
        flip(spins, step % len(spins))
    return spins


def main():
    spins = simulate(np.ones(16), 200)
    np.savetxt("spins.txt", spins)
    return spins.mean()


if __name__ == "__main__":
    print(main())
