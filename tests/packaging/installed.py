"""Checks an installed libloss, in an environment that has NumPy and nothing else.

With --wheel, also what only the wheel for distribution promises.
"""

import importlib
import math
import shutil
import sys
from importlib.metadata import distribution
from pathlib import Path

import libloss
from libloss._extras import MODULES

USES = {
    "jax": lambda: importlib.import_module("libloss.jax"),
    "lightgbm": lambda: importlib.import_module("libloss.boosting._lightgbm"),
    "scipy": lambda: libloss.fit([[0.0], [1.0], [2.0]], [0.0, 1.0, 3.0], loss="mse"),
    "sklearn": lambda: importlib.import_module("libloss.sklearn"),
    "torch": lambda: importlib.import_module("libloss.torch"),
    "transformers": lambda: importlib.import_module("libloss.transformers"),
    "xgboost": lambda: importlib.import_module("libloss.boosting._xgboost"),
}
package = distribution("libloss")

assert math.isclose(libloss.softmax_cross_entropy([0, 0], 1).value, math.log(2))
assert libloss.__version__ == package.version
assert set(USES) == set(MODULES) <= set(package.metadata.get_all("Provides-Extra"))
for extra, use in USES.items():
    try:
        use()
        message = "no error"
    except ModuleNotFoundError as error:
        message = str(error)
    assert extra in message.partition("pip install")[2], f"{extra}: {message}"

if "--wheel" in sys.argv:
    assert "Tag: cp310-abi3-manylinux_2_28_" in package.read_text("WHEEL")
    assert libloss._core.__file__.endswith(".abi3.so")
    assert package.metadata["License-Expression"] == "MIT AND BSL-1.0"
    assert "Boost Software License" in package.read_text("licenses/LICENSE-SLEEF")
    assert "MIT License" in package.read_text("licenses/LICENSE")
    assert not shutil.which("cc")
    assert "libsleef" not in Path("/proc/self/maps").read_text()
