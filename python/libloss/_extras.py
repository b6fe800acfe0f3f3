"""Tells a user what to install for an integration."""

from importlib.util import find_spec


def require(extra: str, *others: str) -> None:
    """An extra of pyproject.toml brings the module of its own name, and any `others`."""
    for module in extra, *others:
        if find_spec(module) is None:
            package = "scikit-learn" if module == "sklearn" else module
            raise ModuleNotFoundError(
                f"this part of libloss needs {package}: pip install 'libloss[{extra}]'", name=module
            )
