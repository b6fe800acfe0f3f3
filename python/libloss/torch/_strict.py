"""The switch that forbids falling back to PyTorch's operators."""

import os

_is_strict = os.environ.get("LIBLOSS_STRICT", "0") not in ("", "0")


class FallbackError(RuntimeError):
    """Under `strict`, a call would have been computed by PyTorch. The message says why.

    Examples
    --------
    >>> try:
    ...     with libloss.torch.strict():
    ...         libloss.torch.sigmoid_focal_loss(torch.zeros(2), torch.ones(2, requires_grad=True))
    ... except libloss.torch.FallbackError as error:
    ...     print(error)
    sigmoid_focal_loss would fall back to PyTorch: target needs a gradient
    """


class strict:
    """Raises `FallbackError` wherever a call would otherwise be computed by PyTorch's operators.

    Use it to check that libloss does the work. It takes effect at once, in all threads. In a `with`
    statement it lasts until the block ends. The environment variable LIBLOSS_STRICT=1 turns it on
    from the start.

    Parameters
    ----------
    enabled : bool, default True
        Whether to turn the check on or off.

    Examples
    --------
    >>> with libloss.torch.strict():
    ...     libloss.torch.mse_loss(torch.zeros(2), torch.ones(2))
    tensor(1.)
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
