import joblib
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer


class Clip(TransformerMixin, BaseEstimator):
    def __init__(self, quantile=0.9):
        self.quantile = quantile

    def fit(self, x, y=None):
        self.limit_ = np.quantile(abs(x), self.quantile)
        return self

    def transform(self, x):
        return x.clip(-self.limit_, self.limit_)


def signed_log(x):
    return np.sign(x) * np.log1p(abs(x))


def hits(truth, guess):
    return (truth == guess).mean()


def main():
    x, y = make_classification(80, random_state=9)
    steps = [("clip", Clip()), ("log", FunctionTransformer(signed_log)), ("model", LogisticRegression())]
    search = GridSearchCV(
        Pipeline(steps), {"clip__quantile": [0.5, 0.9]}, scoring=make_scorer(hits), n_jobs=2
    )
    joblib.dump(search.fit(x, y).best_estimator_, "model.joblib")
    return search.best_params_, search.best_score_, joblib.load("model.joblib").predict_proba(x[:2])


if __name__ == "__main__":
    print(main())
