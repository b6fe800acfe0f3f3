"""Tells a user what to install for an integration."""

from importlib.util import find_spec

# The extras of pyproject.toml, and the modules that each brings.
MODULES = {
    "jax": ["jax"],
    "lightgbm": ["lightgbm"],
    "scipy": ["scipy"],
    "sklearn": ["sklearn"],
    "torch": ["torch"],
    "transformers": ["transformers", "torch"],
    "xgboost": ["xgboost"],
}


def require(extra: str) -> None:
    for module in MODULES[extra]:
        if find_spec(module) is None:
            package = "scikit-learn" if module == "sklearn" else module
            raise ModuleNotFoundError(
                f"this part of libloss needs {package}: pip install 'libloss[{extra}]'", name=module
            )
