import os

import numpy as np
import pytest

# TRL's trainers report their use. This is read on import, and the manual's programs inherit it.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


@pytest.fixture
def rng():
    return np.random.default_rng(0)
