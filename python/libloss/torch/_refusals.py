"""For losses whose bad data has no meaning in PyTorch either, and so is no reason to fall back."""


def final(error: ValueError, **names: str) -> ValueError:
    """The library's error without its status, and with the function's name for the argument."""
    argument = getattr(error, "argument", None) or ""
    return ValueError(names.get(argument, argument) + str(error).removeprefix(argument))
