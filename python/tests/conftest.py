import gc
import os

import numpy as np
import pytest

# TRL's trainers report their use. This is read on import, and the manual's programs inherit it.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# Inductor compiles one tiny graph here, which repays no pool of workers, no precompiled header and
# no vector code, for which it would try a build with each instruction set.
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
os.environ["TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS"] = "0"
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "0"


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    """Sets the frameworks' objects aside. A collection that visits them all takes longer than a
    tiny model's training, and each run of a Trainer asks for one."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["mean", "sum", "none"])
def reduction(request):
    return request.param


@pytest.fixture(params=[True, False])
def intercept(request):
    return request.param


@pytest.fixture(params=["dense", "csr"])
def form(request):
    import scipy.sparse

    return np.asarray if request.param == "dense" else scipy.sparse.csr_array


@pytest.fixture
def matrix(form):
    """The same with SciPy's older class, as scikit-learn's transformers give it."""
    import scipy.sparse

    return form if form is np.asarray else scipy.sparse.csr_matrix
