"""Prints what an installation runs on."""

import libloss

print(f"libloss {libloss.__version__}")
print(f"instruction set: {libloss.isa()}")
print(f"threads: {libloss.get_num_threads()}")
