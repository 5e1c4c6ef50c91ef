import numpy as np  # noqa: F401
import pandas as pd
import statsmodels.formula.api as smf


def standardize(x):
    return (x - x.mean()) / x.std()


def main():
    data = pd.DataFrame({"dose": range(1, 9), "effect": [1.0, 1.9, 2.2, 2.8, 2.9, 3.3, 3.2, 3.6]})
    return smf.ols("effect ~ np.log(dose) + standardize(dose)", data).fit().params


if __name__ == "__main__":
    print(main())
