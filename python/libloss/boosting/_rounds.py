"""Whether an adapter's objective is training, so that its metric surely gets raw scores.

Neither booster tells a metric. But a round of training calls its objective and then evaluates each
data set once, all on one thread.
"""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager


class _Round(threading.local):
    # What has been evaluated since an adapter's objective ran. None if none has run.
    evaluated: set[Hashable] | None = None
    is_adapters = False  # within `train` or `fit`, which chose the objective

    def begin(self) -> None:
        self.evaluated = set()

    def includes(self, evaluation: Hashable) -> bool:
        """Whether it belongs to this round. One that comes again belongs to a later training."""
        if self.evaluated is None or (evaluation in self.evaluated and not self.is_adapters):
            self.evaluated = None
            return False
        self.evaluated.add(evaluation)
        return True

    @contextmanager
    def by_adapter(self) -> Iterator[None]:
        outer, self.is_adapters, self.evaluated = self.is_adapters, True, None
        try:
            yield
        finally:
            self.is_adapters, self.evaluated = outer, set() if outer else None


this_round = _Round()
