"""The settings under which contenders run, and the machine that they run on."""

import contextlib
import os
import re
import subprocess
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build-bench"

# Any of these may hold a library to older kernels, a smaller cache or fewer threads.
INHERITED = r"(OPENBLAS|GOTO|BLIS|MKL|K?MP|G?OMP|ONEDNN|DNNL|ATEN|NPY|XLA|JAX|TORCHINDUCTOR|LOSS)_"

HELD_TO_AVX2 = {
    "LOSS_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "TORCHINDUCTOR_CPP_MARCH": "x86-64-v3",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
}


def run(*command: str | Path) -> str:
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, env=clean()
    ).stdout


def clean() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not re.match(INHERITED, name)}


def for_worker(build: Path, cache: Path, threads: int, held: bool) -> dict[str, str]:
    cache /= "avx2" if held else "native"
    settings = {
        "PYTHONPATH": f"{build / 'python'}{os.pathsep}{ROOT / 'bench'}",
        "MALLOC_MMAP_MAX_": "0",  # with these two, glibc keeps its pages and nobody pays for faults
        "MALLOC_TRIM_THRESHOLD_": str(1 << 34),
        "OMP_NUM_THREADS": str(threads),
        "OPENBLAS_THREAD_TIMEOUT": "20",  # spin for 2^20 cycles, not through a rival pool's turn
        "JAX_PLATFORMS": "cpu",
        "TORCHINDUCTOR_CACHE_DIR": str(cache),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # no compiler's process wakes during a race
    }
    return clean() | settings | (HELD_TO_AVX2 if held else {})


def has_avx512() -> bool:
    return "avx512f" in Path("/proc/cpuinfo").read_text()


def machine() -> str:
    cpu = dict(re.findall(r"^(.+?): +(.+)$", run("env", "LC_ALL=C", "lscpu"), re.MULTILINE))
    family = f" (family {cpu['CPU family']}, model {cpu['Model']})" if "CPU family" in cpu else ""
    cores = f"{cpu['CPU(s)']} {'virtual ' * ('Hypervisor vendor' in cpu)}CPUs"
    return f"{cpu['Model name']}{family}, {cores}; {run('cc', '--version').splitlines()[0]}"


def versions() -> str:
    found = []
    for name in re.findall(r"(?m)^[\w-]+", (ROOT / "bench/requirements.txt").read_text()):
        with contextlib.suppress(PackageNotFoundError):
            found.append(f"{name} {version(name)}")
    return ", ".join(found)
