from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.tree_util import register_dataclass, register_pytree_node_class


@register_pytree_node_class
class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness

    def tree_flatten(self):
        return (self.stiffness,), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


@register_dataclass
@dataclass
class State:
    position: jax.Array


@jax.jit
def energy(spring, state):
    return 0.5 * spring.stiffness * jnp.sum(state.position**2)


def main():
    spring, state = jax.grad(energy, (0, 1))(Spring(2.0), State(jnp.arange(3.0)))
    return spring.stiffness, state


if __name__ == "__main__":
    print(main())
