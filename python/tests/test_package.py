"""The installed package, and the programs in the manual and the examples."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import libloss

ROOT = Path(__file__).parents[2]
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


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_program(path, cwd):
    for module in OPTIONAL:
        imported = re.search(rf"(?m)^(import|from) (libloss\.)?{module}\b", path.read_text())
        if imported and not find_spec(module):
            pytest.skip(f"needs {module}")
    printed = iter(re.findall(DECIMAL, run(sys.executable, path, cwd=cwd)))
    # A comment on a print, or on the line below it, shows its numbers.
    for comments in re.findall(r"(?m)^ *print\([^#\n]*(#.*)?(\n *#.*)?", path.read_text()):
        for number in re.findall(DECIMAL, " ".join(comments)):
            assert number in printed, f"{number} is not printed"


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_examples(path, tmp_path):
    run_program(path, tmp_path)


@pytest.mark.parametrize("block", BLOCKS.values(), ids=BLOCKS)
def test_the_manuals_programs(block, tmp_path):
    (tmp_path / "program.py").write_text(block)
    run_program(tmp_path / "program.py", tmp_path)


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.setenv("LOSS_ISA", "scalar")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert run(sys.executable, "-m", "libloss", cwd=tmp_path).splitlines() == [
        f"libloss {libloss.__version__}",
        "instruction set: scalar",
        "threads: 1",
    ]


@pytest.mark.skipif(not os.path.isdir(libloss.get_lib()), reason="needs an installed package")
def test_a_c_program_links_the_packages_library(tmp_path):
    source = "#include <loss.h>\n#include <stdio.h>\nint main(void) { puts(loss_version()); }\n"
    (tmp_path / "client.c").write_text(source)
    lib = libloss.get_lib()
    flags = f"-I{libloss.get_include()}", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lloss"
    run("cc", "client.c", "-o", "client", *flags, cwd=tmp_path)
    assert run("./client", cwd=tmp_path).strip() == libloss.__version__
