"""The switch that forbids falling back to PyTorch's operators."""

import os

_is_strict = os.environ.get("LIBLOSS_STRICT", "0") not in ("", "0")


class FallbackError(RuntimeError):
    """Under `strict`, a call would have gone to PyTorch's operators. The message says why."""


class strict:
    """Makes any fallback to PyTorch's operators a `FallbackError`, in the whole process.

    `strict()` and `strict(False)` take effect at once and, in a `with`, last until its end. The
    environment variable LIBLOSS_STRICT=1 turns it on from the start.
    """

    def __init__(self, enabled: bool = True) -> None:
        global _is_strict
        self._previous, _is_strict = _is_strict, bool(enabled)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        global _is_strict
        _is_strict = self._previous


def allow_fallback(name: str, reason: str) -> None:
    """Every way to PyTorch's operators passes through here."""
    if _is_strict:
        raise FallbackError(f"{name} would fall back to PyTorch: {reason}")
