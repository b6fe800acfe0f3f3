"""Where pickles that 1.0 made look for its modules."""

from libloss.torch import *  # noqa: F403
