"""Opens models that release 1.1 saved whole. Its files name these classes, whose objects were the
`forward` of a model and of its head, and referred back to that module."""

from typing import Any

from libloss.transformers._deferring import defer


class Forward:
    def __setstate__(self, state: dict[str, Any]) -> None:
        # The module is still empty, and pickle will fill it later. A temporary class is the
        # only way to act at that moment.
        is_model = "model" in state
        module = state["model" if is_model else "head"]
        plain = type(module)

        def fill(module: Any, attributes: dict[str, Any]) -> None:
            module.__class__ = plain
            del attributes["forward"]
            module.__setstate__(attributes)
            if is_model:
                defer(module)

        module.__class__ = type(plain.__name__, (plain,), {"__setstate__": fill})


_HeadForward = Forward
