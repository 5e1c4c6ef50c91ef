import h5py
import numpy as np

store = None


def record(step, values):
    global store
    if store is None:
        store = h5py.File("trajectory.h5", "w")
    store.create_dataset(f"steps/{step}", data=values, compression="gzip").attrs["step"] = step


def main():
    for step in range(3):
        record(step, np.arange(50.0) * step)
    return list(store["steps"])


if __name__ == "__main__":
    print(main())
