import optuna
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

X, y = load_iris(return_X_y=True)


def objective(trial):
    c = trial.suggest_float("C", 1e-3, 1e2, log=True)
    if c < 0.01:
        raise optuna.TrialPruned
    return cross_val_score(SVC(C=c, kernel=trial.suggest_categorical("kernel", ["rbf", "poly"])), X, y).mean()


def main():
    sampler = optuna.samplers.TPESampler(seed=8, n_startup_trials=3)
    study = optuna.create_study(
        study_name="svm", storage="sqlite:///study.db", direction="maximize", sampler=sampler
    )
    study.optimize(objective, n_trials=6)
    study.trials_dataframe(attrs=("number", "value", "params", "state")).to_csv("trials.csv")
    return study.best_params, study.best_value


if __name__ == "__main__":
    print(main())
