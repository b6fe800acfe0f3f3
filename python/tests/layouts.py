"""Checks declarations of other libraries' structs against those libraries' own headers."""

import subprocess
from pathlib import Path


def same_members(ours, theirs, members):
    """Facts in C. A member is a name, or ours=theirs."""
    for member in members:
        a, b = member.split("=") if "=" in member else (member, member)
        yield f"offsetof({ours}, {a}) == offsetof({theirs}, {b})"
        yield f"sizeof(({ours} *)0)->{a} == sizeof(({theirs} *)0)->{b}"


def assert_in_c(source, facts, *folders):
    source += "".join(f'static_assert({fact}, "");\n' for fact in facts)
    includes = (f"-I{folder}" for folder in (Path(__file__).parents[1] / "src", *folders))
    command = ["cc", "-fsyntax-only", "-include", "assert.h", *includes, "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)
