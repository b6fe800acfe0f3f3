"""Each row of images.md's table of equivalents, against the library that it names."""

import re
from pathlib import Path

import pytest
from torch_support import assert_near, labels, normal, torch, uniform

import libloss.torch as lt

MANUAL = (Path(__file__).parents[2] / "docs/images.md").read_text()
ROWS = re.findall(r"(?m)^\| `((?:monai|smp)\..*)` \| `(.*)` \|$", MANUAL)
PACKAGES = {"monai": "monai.losses", "smp": "segmentation_models_pytorch.losses"}


def test_the_table_is_found():
    assert {theirs.split(".")[0] for theirs, _ in ROWS} == set(PACKAGES)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("has_absent_class", [False, True])
@pytest.mark.parametrize("pixels", [(5, 6), (3, 4, 5)])
@pytest.mark.parametrize(("theirs", "ours"), ROWS, ids=[row[0] for row in ROWS])
def test_the_calls_are_equal(theirs, ours, pixels, has_absent_class):
    package = theirs.split(".")[0]
    z = normal(3, 4, *pixels).requires_grad_()
    y = labels(3 if has_absent_class else 4, 3, 1, *pixels).clamp(min=0)
    soft = uniform(3, 4, *pixels, seed=1)
    soft[:, -1] *= not has_absent_class
    names = {
        package: pytest.importorskip(PACKAGES[package]),
        "dice_loss": lt.dice_loss,
        "z": z,
        "p": z.sigmoid(),
        "y": y,
        "t": soft.round() if package == "smp" else soft,
        "w": uniform(4, seed=2),
        "C": 4,
    }
    names |= {"z1": z[:, -1:], "t1": names["t"][:, -1:]}
    values = [eval(call, names) for call in (ours, theirs)]
    gradients = [torch.autograd.grad(value, z, retain_graph=True)[0] for value in values]
    assert_near(*values, 1e-7)  # MONAI keeps its weights in float32
    assert_near(*gradients, 1e-7)
