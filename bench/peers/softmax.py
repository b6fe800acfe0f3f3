"""Softmax by itself, as inference uses it."""

from functools import partial

import jax
import numpy as np
import scipy.special
import torch

import libloss

from .frameworks import jax_call, torch_call
from .sections import Cell, Contender, Section

OPERATORS = {"softmax": "Softmax", "log_softmax": "LogSoftmax"}


def onnx_runtime(cell: Cell, z: np.ndarray) -> Contender:
    """A model of one node, bound to its input and to a ready buffer."""
    import onnxruntime
    from onnx import TensorProto, helper

    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, z.shape)] for name in "zy"]
    graph = helper.make_graph([helper.make_node(OPERATORS[cell.name], "z", "y")], cell.name, *ends)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 13)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cell.threads
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    y, binding = np.empty_like(z), session.io_binding()
    binding.bind_cpu_input("z", z)
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    return Contender(partial(session.run_with_iobinding, binding), lambda _: [y])


def contenders(cell: Cell) -> dict[str, Contender]:
    z = 2 * np.random.default_rng(0).standard_normal(cell.shape, np.float32)
    return {
        "libloss": Contender(partial(getattr(libloss, cell.name), z), lambda y: [y]),
        "ONNX Runtime": onnx_runtime(cell, z),
        "PyTorch": torch_call(lambda x: [getattr(torch, cell.name)(x, -1)], [z]),
        "JAX": jax_call(lambda x: [getattr(jax.nn, cell.name)(x)], [z]),
        "SciPy": Contender(partial(getattr(scipy.special, cell.name), z, -1), lambda y: [y]),
    }


SECTIONS = [
    Section(
        "softmax",
        "NumPy: softmax alone",
        "ONNX Runtime, PyTorch, JAX, SciPy",
        [
            Cell(name, "float32", shape, 1, contenders)
            for name in OPERATORS
            for shape in [(65536, 10), (4096, 100), (256, 1000), (256, 50257)]
        ],
        [],
        "The forward pass. ONNX Runtime writes into a ready buffer. It is not held to AVX2, so "
        "these cells are timed on the best instruction set only.",
        order=73,
    )
]
