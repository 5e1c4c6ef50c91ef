from pathlib import Path

import numpy as np
import pandas as pd

OUT = Path("results")
THRESHOLD = 0.2


def summarize(group):
    return pd.Series({"mean": group.score.mean(), "best": group.seed[group.score.idxmax()]})


def main():
    OUT.mkdir(exist_ok=True)
    rng = np.random.default_rng(5)
    runs = pd.DataFrame({"model": list("abc") * 10, "seed": range(30), "score": rng.random(30)})
    runs.to_parquet(OUT / "runs.parquet")
    top = runs.score.max()  # noqa: F841
    kept = pd.read_parquet(OUT / "runs.parquet").query("score < @top")
    summary = kept[kept.score > THRESHOLD].groupby("model")[["seed", "score"]].apply(summarize)
    summary.to_csv(OUT / "summary.csv")
    return summary


if __name__ == "__main__":
    print(main())
