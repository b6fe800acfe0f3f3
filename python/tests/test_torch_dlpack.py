"""python/src/dlpack.h declares what the DLPack header that PyTorch ships does."""

import sys
from pathlib import Path

from layouts import assert_in_c, same_members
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
        facts += same_members(ours, theirs, members)
    # DLPack's header makes a macro of the version's name.
    source = '#include "dlpack.h"\nenum { OUR_MAJOR_VERSION = DLPACK_MAJOR_VERSION };\n'
    source += '#include "ATen/dlpack.h"\n'
    conda_headers = Path(sys.prefix, "include")
    assert_in_c(source, facts, Path(torch.__file__).with_name("include"), conda_headers)
