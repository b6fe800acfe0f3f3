"""The routes by which a loss of libloss.torch can be reached, and a check that they agree."""

import contextlib

from torch_support import RELATIVE_ERROR, assert_near, torch

import libloss.torch as lt

# Each route takes a loss of some variables, those variables and the upstream gradient, and gives
# the result and the gradients. Those that stay in the library run under the strict switch.


def backward(loss, variables, upstream, **options):
    leaves = [v.detach().requires_grad_() for v in variables]
    result = loss(*leaves)
    return result, *torch.autograd.grad(result, leaves, upstream, **options)


def in_library(context):
    def route(loss, variables, upstream):
        with lt.strict(), context():
            return backward(loss, variables, upstream)

    return route


class Watching(torch.utils._python_dispatch.TorchDispatchMode):
    """Sends a call through the compilers' operator, without the cost of a compilation."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        return function(*arguments, **(options or {}))


def checkpointed(loss, variables, upstream):
    from torch.utils.checkpoint import checkpoint

    return eager(lambda *v: checkpoint(loss, *v, use_reentrant=False), variables, upstream)


def compiled(loss, variables, upstream):
    torch.compiler.reset()
    return eager(torch.compile(loss, backend="aot_eager", fullgraph=True), variables, upstream)


def by_torch_func(loss, variables, upstream):
    result, pull_back = torch.func.vjp(loss, *variables)
    return result, *pull_back(upstream)


def vectorised(loss, variables, upstream):
    """The fallback that another device takes, under ordinary autograd."""
    return backward(lambda *v: torch.vmap(loss)(*(t[None] for t in v))[0], variables, upstream)


def by_mapped_backward(loss, variables, upstream):
    """As PyTorch's manual computes a Jacobian."""
    leaves = [v.detach().requires_grad_() for v in variables]
    result = loss(*leaves)
    upstream = torch.ones_like(result) if upstream is None else upstream
    found = torch.vmap(lambda u: torch.autograd.grad(result, leaves, u))(upstream[None])
    return result, *(gradient[0] for gradient in found)


eager = in_library(contextlib.nullcontext)
ROUTES = {
    "create_graph": lambda *arguments: backward(*arguments, create_graph=True),
    "torch.func": by_torch_func,
    "fallback": vectorised,
    "mapped backward": by_mapped_backward,
    "checkpointed": checkpointed,
    "offloaded": in_library(torch.autograd.graph.save_on_cpu),
    "operator": in_library(Watching),
}


def assert_routes_agree(loss, *variables, upstream=None, compiles=False, roundings=2):
    """Gives the result and the gradients of plain `backward()`, which every route must match."""
    if upstream is None:
        upstream = torch.ones_like(loss(*variables))
    expected = eager(loss, variables, upstream)
    least = max(
        RELATIVE_ERROR[v.dtype] for v in variables if v.element_size() > 2 or v is variables[0]
    )
    for name, route in {**ROUTES, **({"compiled": compiled} if compiles else {})}.items():
        for actual, wanted in zip(route(loss, variables, upstream), expected, strict=True):
            assert actual.dtype == wanted.dtype, name
            try:
                assert_near(actual, wanted, roundings * max(least, RELATIVE_ERROR[wanted.dtype]))
            except AssertionError as error:
                raise AssertionError(f"{name}:\n{actual}\nis not\n{wanted}") from error
    return expected
