"""The installed package, and the programs in the manual and the examples."""

import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import ROOT, run, run_with_pytorch_loaded

import libloss

# Those for transformers download a model. The benchmark runs them.
EXAMPLES = [p for p in sorted(ROOT.glob("python/examples/*.py")) if "transformers" not in p.name]
BLOCKS = {
    f"{page.name}:{number}": block
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
    for number, block in enumerate(re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text()), 1)
}
OPTIONAL = (
    *("distributed", "flax", "jax", "keras", "lightgbm", "matplotlib", "optax"),
    *("sklearn", "torch", "transformers", "trl", "xgboost"),
)
DECIMAL = r"-?\d+\.\d+"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def output_of(path):
    if re.search(r"(?m)^(import|from) (torch|transformers)\b", path.read_text()):
        return run_with_pytorch_loaded(path, Path("output.txt"))
    return run(sys.executable, path)


def check_program(path):
    for module in OPTIONAL:
        imported = re.search(rf"(?m)^(import|from) (libloss\.)?{module}\b", path.read_text())
        if imported and not find_spec(module):
            pytest.skip(f"needs {module}")
    printed = iter(re.findall(DECIMAL, output_of(path)))
    # A comment on a print, or on the line below it, shows its numbers.
    for comments in re.findall(r"(?m)^ *print\([^#\n]*(#.*)?(\n *#.*)?", path.read_text()):
        for number in re.findall(DECIMAL, " ".join(comments)):
            assert number in printed, f"{number} is not printed"


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_examples(path):
    check_program(path)


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_the_manuals_programs(block):
    Path("program.py").write_text(block)
    check_program(Path("program.py"))


def test_the_command_line():
    output = run(sys.executable, "-m", "libloss", LOSS_ISA="scalar", OMP_NUM_THREADS="1")
    assert output.splitlines() == [
        f"libloss {libloss.__version__}",
        "instruction set: scalar",
        "threads: 1",
    ]


@pytest.mark.skipif(not os.path.isdir(libloss.get_lib()), reason="needs an installed package")
def test_a_c_program_links_the_packages_library():
    source = "#include <loss.h>\n#include <stdio.h>\nint main(void) { puts(loss_version()); }\n"
    Path("client.c").write_text(source)
    lib = libloss.get_lib()
    flags = f"-I{libloss.get_include()}", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lloss"
    run("cc", "client.c", "-o", "client", *flags)
    assert run("./client").strip() == libloss.__version__
