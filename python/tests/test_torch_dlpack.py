"""python/src/dlpack.h declares what the DLPack header that PyTorch ships does."""

import subprocess
import sys
from pathlib import Path

from torch_support import torch

# For each struct of dlpack.h: DLPack's, and its names for the members that differ.
STRUCTS = {
    "dlpack_tensor": "DLTensor data device_type=device.device_type device_id=device.device_id ndim "
    "type_code=dtype.code bits=dtype.bits lanes=dtype.lanes shape strides byte_offset",
    "dlpack_exchange": "DLPackExchangeAPI major_version=header.version.major "
    "minor_version=header.version.minor older_version=header.prev_api "
    "view=dltensor_from_py_object_no_sync",
}
CONSTANTS = ["CPU", "Int", "UInt", "Float", "Bfloat", "Bool"]


def test_the_declarations_match_pytorchs_header():
    facts = ["OUR_MAJOR_VERSION == DLPACK_MAJOR_VERSION"]
    facts += [f"DLPACK_{name.upper()} == (int)kDL{name}" for name in CONSTANTS]
    facts.append("sizeof(dlpack_tensor) == sizeof(DLTensor)")  # which PyTorch fills
    for ours, description in STRUCTS.items():
        theirs, *members = description.split()
        for member in members:
            a, b = member.split("=") if "=" in member else (member, member)
            facts.append(f"offsetof({ours}, {a}) == offsetof({theirs}, {b})")
            facts.append(f"sizeof(({ours} *)0)->{a} == sizeof(({theirs} *)0)->{b}")
    # DLPack's header makes a macro of the version's name.
    source = '#include "dlpack.h"\nenum { OUR_MAJOR_VERSION = DLPACK_MAJOR_VERSION };\n'
    source += '#include "ATen/dlpack.h"\n'
    source += "".join(f'static_assert({fact}, "");\n' for fact in facts)
    folders = Path(__file__).parents[1] / "src", Path(torch.__file__).with_name("include")
    folders += (Path(sys.prefix, "include"),)  # where conda has PyTorch's
    command = ["cc", "-fsyntax-only", "-include", "assert.h", *(f"-I{f}" for f in folders)]
    subprocess.run([*command, "-xc", "-"], input=source, text=True, check=True)
