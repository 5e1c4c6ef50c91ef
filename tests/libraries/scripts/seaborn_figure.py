import numpy as np
import pandas as pd
import seaborn as sns


def main():
    sns.set_theme(style="whitegrid")
    np.random.seed(7)
    data = pd.DataFrame({"score": np.random.randn(40), "method": ["a", "b"] * 20})
    grid = sns.displot(data, x="score", hue="method", kind="kde", height=2)
    grid.savefig("scores.png", dpi=50)
    return grid.ax.get_xlim()


if __name__ == "__main__":
    print(main())
