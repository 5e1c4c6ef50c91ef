import os

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

import jax
import jax.numpy as jnp

jax.config.update("jax_enable_x64", True)


def main():
    return jax.device_count(), (jnp.ones(1) / 3).tolist()


if __name__ == "__main__":
    print(main())
