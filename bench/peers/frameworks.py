"""Each framework's fastest way from a scalar function to its value and gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import torch

from .sections import Contender

Function = Callable[..., Any]

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)

# PyTorch's log1p loads a constant under a mask that only -0 sets. Until that page has been read,
# each such load is slow on Zen 5, and BCE takes four times as long.
torch.full((64,), -0.0).log1p()


def tensors(arrays: Sequence[Any]) -> list[Any]:
    return [None if a is None else torch.as_tensor(a) for a in arrays]


def compiled(f: Function) -> Function:
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    if not pick_vec_isa():  # as in a conda environment whose PyTorch has a separate SLEEF
        raise RuntimeError("torch.compile would emit scalar code here, and be no fair peer")
    torch.compiler.reset()  # or a function that many cells share would hit the recompile limit
    return torch.compile(f, dynamic=False, fullgraph=True)


def torch_backward(f: Function, arrays: Sequence[Any], variables: int = 1) -> Contender:
    """Forward, then backward() into the first `variables` arguments, as a training loop does."""
    args = tensors(arrays)
    leaves = args[:variables] = [x.detach().requires_grad_() for x in args[:variables]]

    def run() -> list[torch.Tensor]:
        value = f(*args)
        (value.sum() if value.ndim else value).backward()
        outputs = [value]
        for leaf in leaves:
            outputs.append(leaf.grad)
            leaf.grad = None
        return outputs

    return Contender(run)


def torch_call(f: Function, arrays: Sequence[Any]) -> Contender:
    args = tensors(arrays)
    return Contender(lambda: f(*args))


def jax_call(f: Function, arrays: Sequence[Any]) -> Contender:
    """The arrays are already on the device, and `f` returns a tuple. JAX has 64-bit types only if
    an array needs them: optax's CTC would otherwise work in float64 on any logits."""
    with jax.enable_x64(any(a is not None and a.dtype == "float64" for a in arrays)):
        args = [None if a is None else jnp.array(a) for a in arrays]
        program = jax.jit(f).lower(*args).compile()

    def run() -> Any:
        outputs = program(*args)
        outputs[-1].block_until_ready()  # one program computes them all
        return outputs

    return Contender(run)


def with_gradients(grad: Function, f: Function, variables: int = 1) -> Function:
    """(f, *gradients of its sum) as one graph to compile, given jax.grad or torch.func.grad."""

    def total(*args: Any) -> tuple[Any, Any]:
        value = f(*args)
        return value.sum(), value

    def both(*args: Any) -> tuple[Any, ...]:
        gradients, value = grad(total, tuple(range(variables)), has_aux=True)(*args)
        return value, *gradients

    return both


def autodiff_peers(
    in_torch: Function, in_jax: Function, arrays: Sequence[Any], variables: int = 1
) -> dict[str, Contender]:
    fused = compiled(with_gradients(torch.func.grad, in_torch, variables))
    return {
        "PyTorch": torch_backward(in_torch, arrays, variables),
        "torch.compile": torch_call(fused, arrays),
        "JAX": jax_call(with_gradients(jax.grad, in_jax, variables), arrays),
    }
