"""Times libloss against PyTorch, JAX and scikit-learn. `bench/run` sets it up and starts it."""
