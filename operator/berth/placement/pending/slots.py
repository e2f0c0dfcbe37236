"""Places in a table whose columns are arrays, handed out and taken back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Slots:
    def __init__(self) -> None:
        self.size = 0
        self._spare: list[int] = []

    def take(self) -> int:
        """Afterwards `size` may have grown, and the columns must follow."""
        if not self._spare:
            old, self.size = self.size, max(16, self.size + self.size // 2)
            self._spare += reversed(range(old, self.size))
        return self._spare.pop()

    def give_back(self, slot: int) -> None:
        self._spare.append(slot)


def widen(table: object, size: int, *names: str) -> None:
    """Pads these attributes with zeros along their last axis."""
    for name in names:
        column: NDArray[Any] = getattr(table, name)
        padding = np.zeros((*column.shape[:-1], size - column.shape[-1]), column.dtype)
        setattr(table, name, np.concatenate([column, padding], axis=-1))
