"""linear_cross_entropy agrees with a linear layer and cross_entropy, in bounded memory."""

import re
import sys
from pathlib import Path

import pytest
from torch_support import (
    RELATIVE_ERROR,
    F,
    assert_near,
    compare,
    labels,
    linear_layer,
    normal,
    run_program,
    torch,
    uniform,
)

import libloss.torch as lt
from libloss.torch import _linear


def fused(x, w, b, target, **options):
    return lt.linear_cross_entropy(x, w, target, linear_bias=b, **options)


def unfused(x, w, b, target, **options):
    return F.cross_entropy(F.linear(x, w, b), target, **options)


def same(*arguments, **options):
    # In 16 bits the logits, their gradient and the result are each rounded, as in PyTorch.
    error = RELATIVE_ERROR[arguments[0].dtype] * 2
    return compare(fused, unfused, *arguments, variables=3, error=error, **options)


@pytest.mark.parametrize("dtype", RELATIVE_ERROR, ids=str)
@pytest.mark.parametrize("shape", [(33, 7, 3), (130, 40, 1500)])
def test_labels_and_dense_targets(shape, reduction, dtype):
    rows, _, classes = shape
    options = {"weight": uniform(classes, dtype=dtype), "label_smoothing": 0.1}
    dense = (3 * normal(rows, classes)).softmax(1).to(dtype)
    for target in (labels(classes, rows), dense):
        loss = same(*linear_layer(*shape, dtype), target, reduction=reduction, **options)
        assert loss.dtype == dtype


@pytest.mark.parametrize(("dense", "reduction"), [(False, "mean"), (True, "none")])
@pytest.mark.parametrize("by_pytorch", [False, True])
def test_bfloat16_keeps_its_accuracy_over_many_tiles(monkeypatch, by_pytorch, reduction, dense):
    monkeypatch.setattr(_linear, "_uses_pytorchs_gemm", lambda dtype: by_pytorch)
    rows, classes, dtype = 2200, 1030, torch.bfloat16
    target = normal(rows, classes).softmax(1).to(dtype) if dense else labels(classes, rows)
    options = {"weight": uniform(classes, dtype=dtype), "label_smoothing": 0.1}
    same(*linear_layer(rows, 32, classes, dtype), target, reduction=reduction, **options)


def test_a_lazily_zero_upstream_gradient():
    x, w, b = linear_layer(9, 4, 5)
    fused(x, w.requires_grad_(), b, labels(5, 9), reduction="none").sgn().sum().backward()
    assert (w.grad == 0).all()


def test_transposed_operands():
    x, w, b = linear_layer(130, 40, 1500)
    same(x.T.contiguous().T, w.T.contiguous().T, b, labels(1500, 130))


def test_extras():
    def reference(x, w, b, target, **options):
        return lt.cross_entropy(F.linear(x, w, b), target, **options)

    options = {"softcap": 2.0, "temperature": 0.7, "z_loss": 0.1, "divisor": 50}
    compare(fused, reference, *linear_layer(33, 7, 200), labels(200, 33), variables=3, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_ignored_rows_are_not_multiplied(dtype):
    x, w, b = linear_layer(12, 7, 300, dtype)
    target = labels(300, 12)
    x[target == -100] = torch.nan
    fused(x.requires_grad_(), w.requires_grad_(), b, target).backward()
    assert w.grad.isfinite().all()
    assert (x.grad[target == -100] == 0).all()

    w.grad = None
    nothing = fused(x, w, b, torch.full_like(target, -100))
    nothing.backward()
    assert nothing.isnan()
    assert (w.grad == 0).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("counts", [False, True])
def test_a_nan_reaches_the_head_only_from_a_row_that_counts(counts, dtype):
    x, w, b = linear_layer(2, 7, 3, dtype)
    x[0, 0] = torch.nan
    terms = fused(x, w.requires_grad_(), b, torch.arange(2), reduction="none")
    terms[0 if counts else 1].backward()
    assert w.grad.isfinite().all() != counts


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_pytorch_can_multiply_and_a_frozen_head_costs_no_product(monkeypatch, dtype):
    monkeypatch.setattr(_linear, "_uses_pytorchs_gemm", lambda dtype: True)

    def multiply_adds(frozen):
        x, w, b = linear_layer(256, 128, 2000, dtype)
        x.requires_grad_(), w.requires_grad_(not frozen)
        with torch.profiler.profile(record_shapes=True) as profile:
            fused(x, w, b, torch.arange(256)).backward()
        products = [
            e for e in profile.events() if e.name in ("aten::mm", "aten::addmm", "aten::addmm_")
        ]
        matrices = [[shape for shape in e.input_shapes if shape][-2:] for e in products]
        return sum(m * k * n for (m, k), (_, n) in matrices) / (256 * 128 * 2000)

    assert (multiply_adds(frozen=False), multiply_adds(frozen=True)) == (3, 2)


def test_autocast_multiplies_in_bfloat16_and_keeps_a_float_gradient():
    with torch.autocast("cpu"):
        data = (*linear_layer(33, 16, 200, torch.float32), labels(200, 33))
        loss = compare(fused, unfused, *data, variables=3, error=2**-6)
    assert loss.dtype == torch.float32


def test_second_derivatives_with_tied_weights():
    target = torch.tensor([0, 2, 1, 1])

    def gradient(function):
        w = normal(3, 4).requires_grad_()
        (first,) = torch.autograd.grad(function(w[target], w, None, target), w, create_graph=True)
        return torch.stack([first, *torch.autograd.grad(first.square().sum(), w)])

    assert_near(gradient(fused), gradient(unfused), 1e-12)


@pytest.mark.parametrize("out_features", [(), (2,)])
def test_module(out_features):
    module = lt.LinearCrossEntropyLoss(7, 5, out_features=out_features, bias=True, ignore_index=1)
    x, target = normal(9, 7, dtype=torch.float32), labels(5, 9, *out_features).clamp(min=0)
    logits = module.linear(x).view(9, 5, *out_features)
    torch.testing.assert_close(module(x, target), F.cross_entropy(logits, target, ignore_index=1))
    assert list(module.state_dict()) == ["linear.weight", "linear.bias"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("label", [5, -1])
def test_a_label_out_of_range(label, dtype):
    weight = torch.tensor([0, 1, 1, 1, 0], dtype=dtype)
    with pytest.raises(IndexError, match=str(label)):
        fused(*linear_layer(2, 3, 5, dtype), torch.tensor([0, label]), weight=weight)


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs THP")
def test_a_large_gradient_is_advised_to_have_huge_pages():
    x, w = torch.zeros(1, 1024), torch.zeros(9000, 1024, requires_grad=True)
    lt.linear_cross_entropy(x, w, torch.tensor([0])).backward()
    middle, maps = w.grad[4500].data_ptr(), Path("/proc/self/smaps").read_text()
    ranges = re.findall(r"(?ms)^(\w+)-(\w+) .*?^VmFlags:(.*?)$", maps)
    (flags,) = (flags for start, end, flags in ranges if int(start, 16) <= middle < int(end, 16))
    assert "hg" in flags.split()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_scratch_memory_stays_under_128_mb():
    """All logits would take 412 MB in float32, and 206 MB in bfloat16."""
    program = """
import pathlib, re, torch, libloss.torch
def megabytes(field):
    status = pathlib.Path("/proc/self/status").read_text()
    return int(re.search(field + r":\\s*(\\d+)", status)[1]) / 1024
def step(rows, dtype, reduction):
    x, w = (torch.randn(n, 8, dtype=dtype, requires_grad=True) for n in (rows, 50257))
    loss = libloss.torch.linear_cross_entropy(x, w, torch.arange(rows), reduction=reduction)
    loss.sum().backward()
cases = [(t, r) for t in (torch.float32, torch.bfloat16) for r in ("mean", "none")]
for case in cases:
    step(8, *case)
before = megabytes("VmRSS")
for case in cases:
    step(2048, *case)
    assert megabytes("VmHWM") - before < 128, (case, megabytes("VmHWM") - before)
"""
    run_program(program)
