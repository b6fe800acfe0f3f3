"""One fit of rows that lie on the workers of a Dask cluster. Only parameters and sums travel."""

from collections.abc import Callable
from typing import Any

import numpy as np
from distributed import Client, LocalCluster
from numpy.typing import NDArray

import libloss

PARTS = 4


def load(part: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Stands for reading one file: the times and prices of offers, and the orders that came."""
    rng = np.random.default_rng(part)
    days, prices = 90 * (part + rng.random(20_000)), rng.lognormal(3, 0.5, 20_000)
    orders = rng.poisson(np.exp(1 + days / 500 - prices / 40))
    return np.column_stack([1.7e9 + 86_400 * days, prices]), orders


def load_partition(part: int) -> libloss.Partition:
    return libloss.Partition(*load(part))


def fit_on(client: Any) -> libloss.FitResult:
    partitions = client.map(load_partition, range(PARTS))  # they stay on the workers

    def run(task: Callable[[libloss.Partition], Any]) -> Any:
        return client.gather(client.map(task, partitions, pure=False))

    return libloss.fit_partitions(run, "poisson", l2=1e-6, verbose=True)


if __name__ == "__main__":
    # On a real cluster: Client(the scheduler's address).
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        shared = fit_on(client)

    X, y = map(np.concatenate, zip(*map(load, range(PARTS)), strict=True))
    single = libloss.fit(X, y, "poisson", l2=1e-6)
    print("on the cluster:", shared.weight, shared.bias)
    print("in one process:", single.weight, single.bias)
    np.testing.assert_allclose([*shared.weight, shared.bias], [*single.weight, single.bias], 1e-6)
