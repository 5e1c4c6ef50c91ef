import lightgbm as lgb
import numpy as np
import xgboost as xgb


def squared_log(predicted, data):
    error = np.log1p(abs(predicted)) - np.log1p(data.get_label())
    return error, np.ones_like(error)


def main():
    x = np.random.RandomState(10).rand(200, 4)
    y = x @ [1, 2, 3, 4]
    first = xgb.train({"max_depth": 2}, xgb.DMatrix(x, y), 3, obj=squared_log)
    first.save_model("xgboost.json")
    second = lgb.train({"objective": squared_log, "verbose": -1}, lgb.Dataset(x, y), 3)
    second.save_model("lightgbm.txt")
    return first.predict(xgb.DMatrix(x[:3])), second.predict(x[:3])


if __name__ == "__main__":
    print(main())
