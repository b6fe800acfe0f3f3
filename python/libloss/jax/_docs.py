"""The docstring of a JAX loss, made from that of the NumPy function."""

import inspect
import re
from collections.abc import Callable

import libloss
from libloss._docs import Documented, entries, sections

# The options that choose outputs or their buffers, and the threads, which are XLA's here.
_NUMPY_ONLY = re.compile(
    r"(\w+_)?(grad|out)|value|hess|direction|log_sum_exp|arg_max|entropy|class_terms|statistics"
    r"|threads"
)
_DTYPE = """dtype : data-type, optional
    The type of the result. By default it is float32, or float64 for such a prediction."""


def as_in_numpy(variables: str) -> Callable[[Documented], Documented]:
    """`variables` names the arguments that the function has gradients with respect to."""

    def decorate(function: Documented) -> Documented:
        name = getattr(function, "__name__", "")
        if original := inspect.getdoc(getattr(libloss, name)):
            function.__doc__ = _adapted(original, name, variables)
        return function

    return decorate


def _adapted(original: str, name: str, variables: str) -> str:
    parts = sections(original)
    introduction = parts.pop("")
    options = entries(parts["Other Parameters"]) | {"dtype": _DTYPE}
    parts["Other Parameters"] = "\n".join(
        entry for option, entry in options.items() if not _NUMPY_ONLY.fullmatch(option)
    )
    terms = ', or with reduction="none" the terms' if "reduction" in options else ""
    parts["Returns"] = (
        f"jax.Array\n    The loss{terms}.\n    It is differentiable with respect to {variables}."
    )
    parts["Examples"] = _example(parts["Examples"], name)
    titled = (f"{title}\n{'-' * len(title)}\n{text}" for title, text in parts.items())
    return "\n\n".join([introduction, *titled])


def _example(examples: str, name: str) -> str:
    """The first, which unpacks the value and the gradients, and prints the first of each."""
    example = examples[: (examples + "\n\n").index("\n\n", examples.index(">>>"))]
    transformed = rf"value, \1 = jax.value_and_grad(libloss.jax.{name})("
    example = re.sub(rf"value, (\w+).* = libloss\.{name}\(", transformed, example)
    # Rounded in float32, the numbers would print with more digits.
    example = re.sub(r"(\w+(?:\[0\])?)\.round\(4\)", r"np.array(\1, float).round(4)", example)
    return example.replace("round(value, 4)", "round(float(value), 4)")
