"""What the JAX tests share. Importing it skips a test module where JAX is missing."""

import pytest

jax = pytest.importorskip("jax")
jnp = jax.numpy
J = pytest.importorskip("libloss.jax")
RUNTIME_ERRORS = jax.errors.JaxRuntimeError, ValueError

# These programs are tiny and run once, so optimising their machine code would be most of the work.
# The examples and the manual's programs run with XLA's defaults.
jax.config.update("jax_disable_most_optimizations", True)
