from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax


class Params(NamedTuple):
    w: jax.Array
    b: jax.Array


optimizer = optax.adam(0.1)
TRUE_W = jnp.array([1.0, -2.0])


def predict(params, x):
    return x @ params.w + params.b


def loss(params, x, y):
    return jnp.mean((jax.vmap(predict, (None, 0))(params, x) - y) ** 2)


@partial(jax.jit, static_argnames="scale")
def step(params, state, x, y, scale=1.0):
    updates, state = optimizer.update(jax.grad(loss)(params, x, y * scale), state)
    return optax.apply_updates(params, updates), state


def main():
    x = jax.random.normal(jax.random.key(6), (16, 2))
    params = Params(jnp.zeros(2), jnp.zeros(()))
    state = optimizer.init(params)
    for _ in range(5):
        params, state = step(params, state, x, x @ TRUE_W)
    jnp.savez("params.npz", **params._asdict())
    return params


if __name__ == "__main__":
    print(main())
