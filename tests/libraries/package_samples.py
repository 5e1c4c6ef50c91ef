"""For each package that is preloaded, a use of it that reaches its threads, native code and generators.

A sample begins with the imports that users commonly write. It draws before it sets a seed.
"""

import hashlib
import io
import os
import random
import sys

SAMPLES = {}


def sample(function):
    SAMPLES[function.__name__.removeprefix("use_")] = function
    return function


def report(*values, unseeded=()):
    """`values` must be the same in every process, and each of `unseeded` in no two."""
    inherited = getattr(sys.modules.get("sitecustomize"), "inherited", ())
    return {
        "values": list(map(_text, values)),
        "unseeded": list(map(_text, unseeded)),
        "inherited": inherited,
    }


def _text(value):
    """Numbers are rounded, since a sum depends on how many threads share it."""
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_text, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def table(rows=400, columns=8):
    import numpy

    x = numpy.random.default_rng(0).normal(size=(rows, columns))
    return x, (x[:, 0] + x[:, 1] > 0).astype(int)


@sample
def use_numpy():
    import numpy as np
    import numpy.fft
    import numpy.linalg
    import numpy.ma
    import numpy.polynomial
    import numpy.testing

    unseeded = np.random.rand(4), np.random.default_rng().random(4), random.getrandbits(60)
    np.random.seed(1)
    x = np.random.rand(400, 400)
    np.save("x.npy", x @ x.T)
    largest = np.linalg.eigvalsh(np.load("x.npy", mmap_mode="r"))[-3:]
    return report(x[0, :3], largest, abs(numpy.fft.fft2(x)).max(), unseeded=unseeded)


@sample
def use_scipy():
    import scipy.io
    import scipy.sparse.linalg
    from scipy import fft, integrate, interpolate, linalg, ndimage, optimize, signal, spatial, special, stats

    unseeded = stats.norm.rvs(size=4), stats.qmc.Sobol(4).random(1), scipy.sparse.random(3, 3, 0.5).data
    x, _ = table(300, 300)
    scipy.io.savemat("x.mat", {"x": x})
    return report(
        linalg.svdvals(scipy.io.loadmat("x.mat")["x"])[:3],
        abs(fft.fft2(x, workers=2)).max(),
        spatial.KDTree(x[:, :3]).query(x[:50, 3:6], workers=2)[1],
        optimize.linprog([1, 2], A_ub=[[-1, -1]], b_ub=[-1]).x,
        integrate.quad(special.erf, 0, 1)[0],
        interpolate.CubicSpline(range(9), signal.detrend(ndimage.gaussian_filter(x, 2)[0, :9]))(2.5),
        stats.norm.rvs(size=3, random_state=1),
        unseeded=unseeded,
    )


@sample
def use_pandas():
    import pandas as pd
    import pandas.api.types
    import pandas.plotting
    import pandas.testing

    frame = pd.DataFrame(table()[0], columns=list("abcdefgh")).assign(key=lambda it: it.index % 3)
    unseeded = [frame.sample(9).index]
    frame.to_parquet("frame.parquet")
    frame.to_csv("frame.csv")
    return report(
        pd.read_parquet("frame.parquet").groupby("key").a.mean(),
        pd.read_csv("frame.csv", engine="pyarrow").query("a > b").c.rolling(5).sum().max(),
        frame.sample(3, random_state=1).index,
        pd.Timestamp("2020-06-01", tz="UTC").tz_convert("Europe/Paris"),
        unseeded=unseeded,
    )


@sample
def use_pyarrow():
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv
    import pyarrow.dataset
    import pyarrow.feather
    import pyarrow.parquet as pq

    unseeded = [pc.random(4).to_pylist()]
    rows = pa.table({"key": [n % 3 for n in range(90000)], "n": range(90000)})
    pq.write_table(rows, "rows.parquet", row_group_size=10000)
    pyarrow.csv.write_csv(pyarrow.dataset.dataset("rows.parquet").to_table(), "rows.csv")
    sums = pyarrow.csv.read_csv("rows.csv").group_by("key").aggregate([("n", "sum")]).sort_by("key")
    return report(sums.to_pylist(), pc.random(3, initializer=1).to_pylist(), unseeded=unseeded)


@sample
def use_polars():
    import polars as pl
    import polars.selectors as cs

    frame = pl.DataFrame({"n": range(90000)}).with_columns(key=pl.col("n") % 3)
    unseeded = frame["n"].sample(5).to_list(), frame.select(pl.col("n").shuffle().head(5))["n"].to_list()
    frame.write_parquet("frame.parquet")
    sums = pl.scan_parquet("frame.parquet").group_by("key").agg(cs.integer().sum()).sort("key").collect()
    return report(sums.rows(), frame["n"].sample(3, seed=1).to_list(), unseeded=unseeded)


@sample
def use_sklearn():
    from sklearn import (
        cluster,
        datasets,
        decomposition,
        ensemble,
        linear_model,
        metrics,
        model_selection,
        svm,
    )
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    unseeded = model_selection.train_test_split(range(99))[1], datasets.make_blobs(2)[0]
    x, y = table()
    pipeline = make_pipeline(StandardScaler(), decomposition.PCA(4), linear_model.LogisticRegression())
    forest = ensemble.RandomForestClassifier(8, n_jobs=2, random_state=1).fit(x, y)
    return report(
        model_selection.cross_val_score(pipeline, x, y, cv=2),
        forest.feature_importances_,
        ensemble.HistGradientBoostingClassifier(max_iter=3).fit(x, y).predict_proba(x[:2]),
        cluster.KMeans(3, random_state=1).fit(x).inertia_,
        metrics.f1_score(y, svm.SVC().fit(x, y).predict(x)),
        unseeded=unseeded,
    )


@sample
def use_torch():
    import torch
    import torch.distributed
    import torch.multiprocessing
    import torch.nn.functional as F
    from torch import nn, optim
    from torch.utils.data import DataLoader, TensorDataset

    unseeded = torch.rand(4), nn.Linear(4, 1).weight, next(iter(DataLoader(range(99), 9, shuffle=True)))
    torch.manual_seed(1)
    data = TensorDataset(torch.randn(64, 3, 16, 16), torch.randint(2, (64,)))
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 14 * 14, 2))
    optimizer = optim.SGD(model.parameters(), 0.01)
    for x, y in DataLoader(data, 32, shuffle=True, num_workers=1):
        (loss := F.cross_entropy(model(x), y)).backward()
        optimizer.step()
    torch.save(torch.rand(400, 400), "x.pt")
    x = torch.load("x.pt")
    return report(loss, (x @ x).mean(), unseeded=unseeded)


@sample
def use_torchmetrics():
    import torch
    import torchmetrics
    from torchmetrics.classification import BinaryAUROC
    from torchmetrics.functional import mean_squared_error

    x, y = map(torch.tensor, table(40000))
    resampled = torchmetrics.wrappers.BootStrapper(torchmetrics.MeanMetric(), 4, raw=True)
    unseeded = [resampled(x[:, 0].float())["raw"]]
    return report(BinaryAUROC()(x[:, 0], y), mean_squared_error(x[:, 0], x[:, 1]), unseeded=unseeded)


def _fit(lightning, checkpoint, logger):
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch, _):
            return self.layer(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    unseeded = [Model().layer.weight]
    lightning.seed_everything(1)
    trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", callbacks=[checkpoint], logger=logger)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(16, 4), 8, shuffle=True))
    return report(torch.load(checkpoint.best_model_path)["state_dict"]["layer.weight"], unseeded=unseeded)


@sample
def use_lightning():
    import lightning
    import torch  # noqa: F401
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.loggers import CSVLogger

    return _fit(lightning, ModelCheckpoint(), CSVLogger("logs"))


@sample
def use_pytorch_lightning():
    import pytorch_lightning
    import torch  # noqa: F401
    from pytorch_lightning.callbacks import ModelCheckpoint
    from pytorch_lightning.loggers import CSVLogger

    return _fit(pytorch_lightning, ModelCheckpoint(), CSVLogger("logs"))


@sample
def use_transformers():
    import torch
    from transformers import AutoModel, AutoTokenizer, BertConfig, BertTokenizer, set_seed

    config = BertConfig(vocab_size=8, hidden_size=8, num_hidden_layers=1, num_attention_heads=2)
    unseeded = [AutoModel.from_config(config).pooler.dense.weight[0]]
    set_seed(1)
    AutoModel.from_config(config).save_pretrained("model")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c"]
    BertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained("model")
    batch = AutoTokenizer.from_pretrained("model")(["a b", "c a b"] * 50, padding=True, return_tensors="pt")
    with torch.no_grad():
        output = AutoModel.from_pretrained("model")(**batch).pooler_output
    return report(batch["input_ids"][:2], output[0], unseeded=unseeded)


@sample
def use_jax():
    import jax
    import jax.numpy as jnp
    import jax.scipy.linalg
    from jax import lax, tree_util

    x = jax.random.normal(jax.random.key(1), (200, 200))
    slope = jax.jit(jax.grad(lambda x: jnp.tanh(x @ x.T / 200).sum()))(x)
    return report(x[0, :3], tree_util.tree_map(abs, lax.slice(slope, (0, 0), (1, 3))), jax.device_count())


@sample
def use_optax():
    import jax
    import optax

    weights, optimizer = jax.numpy.arange(3.0), optax.adam(0.1)
    step = jax.jit(lambda it: optimizer.update(it, optimizer.init(it))[0])
    return report(optax.apply_updates(weights, step(weights)))


@sample
def use_numba():
    import numba
    import numba.typed
    import numpy as np

    @numba.njit(parallel=True)
    def total(x):
        result = 0.0
        for index in numba.prange(len(x)):
            result += x[index]
        return result

    @numba.njit
    def draw(seed):
        if seed:
            np.random.seed(seed)
        return np.random.randint(1 << 60)

    unseeded = [draw(0)]
    return report(total(np.arange(1e5)), draw(1), unseeded=unseeded)


@sample
def use_xgboost():
    import xgboost

    x, y = table()
    xgboost.XGBClassifier(n_estimators=3, subsample=0.5).fit(x, y).save_model("model.json")
    return report(xgboost.Booster(model_file="model.json").predict(xgboost.DMatrix(x[:3])))


@sample
def use_lightgbm():
    import lightgbm

    x, y = table()
    options = {"objective": "binary", "bagging_fraction": 0.5, "bagging_freq": 1, "verbose": -1}
    lightgbm.train(options, lightgbm.Dataset(x, y), 3).save_model("model.txt")
    return report(lightgbm.Booster(model_file="model.txt").predict(x[:3]))


@sample
def use_statsmodels():
    import statsmodels.api as sm
    import statsmodels.formula.api as smf
    from statsmodels.tsa.arima_process import arma_generate_sample

    unseeded = [arma_generate_sample([1, -0.5], [1], 4)]
    x, y = table()
    fitted = smf.ols("y ~ a + b", {"y": y, "a": x[:, 0], "b": x[:, 1]}).fit()
    return report(fitted.params, sm.tsa.ARIMA(x[:60, 0], order=(1, 0, 0)).fit().params, unseeded=unseeded)


@sample
def use_optuna():
    import optuna
    from optuna.samplers import TPESampler
    from optuna.storages import RDBStorage

    def objective(trial):
        return (trial.suggest_float("x", -9, 9) - 2) ** 2

    (free := optuna.create_study()).optimize(objective, 4, n_jobs=2)
    storage = RDBStorage(f"sqlite:///{os.getpid()}.db")
    study = optuna.create_study(storage=storage, sampler=TPESampler(seed=1, n_startup_trials=2))
    study.optimize(objective, 4)
    return report(
        [it.value for it in study.trials], unseeded=[free.study_name, [it.value for it in free.trials]]
    )


def _png(figure):
    figure.savefig(file := io.BytesIO(), format="png", dpi=40)
    return file.getvalue()


@sample
def use_matplotlib():
    import matplotlib.animation
    import matplotlib.pyplot as plt
    from matplotlib import cm, colors, patches

    figure, axes = plt.subplots()
    axes.imshow(table()[0], cmap=cm.viridis, norm=colors.Normalize(-1, 1))
    axes.add_patch(patches.Circle((1, 1)))
    axes.set_title(r"$\alpha^2$ and text")
    return report(_png(figure), matplotlib.get_backend())


@sample
def use_mpl_toolkits():
    import matplotlib.pyplot as plt
    from mpl_toolkits.axes_grid1 import make_axes_locatable
    from mpl_toolkits.mplot3d import Axes3D

    figure = plt.figure()
    figure.add_subplot(121, axes_class=Axes3D).scatter(*table(20, 3)[0].T)
    make_axes_locatable(figure.add_subplot(122)).append_axes("right", "5%")
    return report(_png(figure))


@sample
def use_seaborn():
    import seaborn as sns
    import seaborn.objects

    x, y = table()
    unseeded = [seaborn.algorithms.bootstrap(x[:, 0], n_boot=4)]
    sns.set_theme()
    return report(_png(sns.barplot(x=y, y=x[:, 0], seed=1).figure), unseeded=unseeded)


@sample
def use_plotly():
    import plotly.express as px
    import plotly.graph_objects as go
    import plotly.io as pio

    x, y = table(20)
    figure = px.scatter(x=x[:, 0], y=x[:, 1], color=y).add_trace(go.Bar(y=y))
    return report(
        pio.to_json(figure).encode(), pio.renderers.default, unseeded=[figure.to_html(None, False, False)]
    )


@sample
def use_PIL():
    from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

    image = Image.effect_mandelbrot((200, 200), (-2, -1, 1, 1), 20).convert("RGB")
    ImageDraw.Draw(image).text((5, 5), "text", font=ImageFont.load_default())
    ImageOps.mirror(image).filter(ImageFilter.GaussianBlur()).save("image.jpg")
    # The noise comes from C's generator, which begins alike in every program.
    return report(Image.open("image.jpg").tobytes(), Image.effect_noise((4, 4), 9).tobytes())


@sample
def use_cv2():
    import cv2
    import numpy as np

    noise = cv2.randu(np.zeros((900, 900), np.uint8), 0, 255)  # Its generator begins alike in every program.
    cv2.imwrite("image.png", cv2.resize(cv2.GaussianBlur(noise, (9, 9), 2), (700, 700)))
    return report(cv2.Canny(cv2.imread("image.png"), 10, 30).tobytes())


@sample
def use_skimage():
    from skimage import color, filters, io, measure, morphology, transform, util

    image = transform.resize(abs(table(40, 40)[0]) / 9, (90, 90))
    unseeded = [util.random_noise(image)[0, :9]]
    io.imsave("image.png", util.img_as_ubyte(color.gray2rgb(image)), check_contrast=False)
    edges = filters.sobel(color.rgb2gray(io.imread("image.png")))
    return report(measure.label(morphology.dilation(edges > 0.05)).max(), unseeded=unseeded)


@sample
def use_h5py():
    import h5py

    with h5py.File("data.h5", "w") as file:
        file.create_dataset("group/x", data=table()[0], compression="gzip").attrs["unit"] = "m"
    with h5py.File("data.h5") as file:
        return report(file["group/x"][7], file["group/x"].attrs["unit"])


@sample
def use_xarray():
    import xarray as xr

    array = xr.DataArray(table()[0], dims=("time", "place"), coords={"time": range(400)}, name="x")
    array.to_netcdf("data.nc", engine="scipy")
    with xr.open_dataset("data.nc") as data:
        return report(data.x.coarsen(time=200).mean().max("place").values)


@sample
def use_networkx():
    import networkx as nx
    from networkx.algorithms import community

    unseeded = list(nx.gnp_random_graph(20, 0.3).edges), nx.random_layout(nx.path_graph(2))[0]
    nx.write_graphml(nx.gnp_random_graph(60, 0.2, seed=1), "graph.xml")
    graph = nx.read_graphml("graph.xml", node_type=int)
    groups = community.louvain_communities(graph, seed=1)
    return report(nx.pagerank(graph)[0], nx.laplacian_spectrum(graph)[-1], len(groups), unseeded=unseeded)


@sample
def use_sympy():
    import sympy
    import sympy.stats
    from sympy.abc import x

    unseeded = sympy.randMatrix(3), sympy.randprime(1, 10**15), sympy.Dummy().dummy_index
    area = sympy.integrate(x * sympy.sin(x), x)
    return report(area, sympy.lambdify(x, area)(1.0), sympy.randMatrix(2, seed=1), unseeded=unseeded)
