import matplotlib

matplotlib.use("Agg")
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import FuncFormatter

COLORS = {"ours": "tab:red", "baseline": "tab:gray"}


def percent(value, _):
    return f"{value:.0%}"


def main():
    plt.rcParams.update({"font.size": 7})
    steps = np.arange(1, 20)
    for power, (name, color) in enumerate(COLORS.items(), 1):
        plt.plot(steps, 1 - 1 / steps**power, color=color, label=name)
    plt.gca().yaxis.set_major_formatter(FuncFormatter(percent))
    plt.legend()
    plt.savefig("curves.png", dpi=50, bbox_inches="tight")
    return plt.ylim()


if __name__ == "__main__":
    print(main())
