"""Brief calls that use a large library, for actorsched and its peers alike."""


def with_pandas(number: int) -> float:
    import pandas  # type: ignore[import-not-found,import-untyped,unused-ignore]

    table = pandas.DataFrame({"key": [1, 2, 1], "value": [number, 1, 2]})
    return float(table.groupby("key")["value"].sum().max())


def with_sklearn(number: int) -> float:
    from sklearn.linear_model import Ridge  # type: ignore[import-not-found,import-untyped,unused-ignore]

    return float(Ridge().fit([[0], [1], [number]], [0, 1, 2]).coef_[0])


def with_torch(number: int) -> float:
    """Ten steps of training."""
    import torch  # type: ignore[import-not-found,import-untyped,unused-ignore]

    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(10):
        optimizer.zero_grad()
        (loss := (model(torch.ones(4, 8)) - number).square().mean()).backward()
        optimizer.step()
    return float(loss.detach())


CALLS = {"pandas": (with_pandas, 100), "sklearn": (with_sklearn, 40), "torch": (with_torch, 40)}
