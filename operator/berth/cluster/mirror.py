"""Feeding a watch into the core, and knowing when every list is loaded."""

from collections.abc import Callable
from typing import Generic, TypeVar

from berth.cluster.containment import contained

T = TypeVar("T")


class Loading:
    """The lists that are not up to date. Nothing is placed while there is one."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.missing: set[str] = set()
        self.on_change = on_change
        # Called when a list that had been loaded is lost.
        self.on_loss: list[Callable[[], None]] = []

    def begin(self, name: str) -> None:
        if name not in self.missing:
            self.missing.add(name)
            for callback in self.on_loss:
                callback()

    def end(self, name: str) -> None:
        self.missing.discard(name)
        self.on_change()


class Mirror(Generic[T]):
    """A watch's sink. `apply` gets each key with its object, or with None once that is gone."""

    def __init__(
        self, name: str, loading: Loading, key: Callable[[T], str], apply: Callable[[str, T | None], None]
    ) -> None:
        self._name = name
        self._loading = loading
        self._key = key
        self._apply = apply
        self._known: set[str] = set()
        self._unseen: set[str] = set()
        loading.missing.add(name)

    def begin_list(self) -> None:
        self._unseen = set(self._known)
        self._loading.begin(self._name)

    def upsert(self, item: T, /) -> None:
        key = self._key(item)
        self._known.add(key)
        self._unseen.discard(key)
        self._hand_over(key, item)
        self._loading.on_change()

    def delete(self, item: T, /) -> None:
        self._remove(self._key(item))
        self._loading.on_change()

    def drop_unseen(self, most: int) -> bool:
        """Does part of what `end_list` would. Says whether more is left."""
        for _ in range(min(most, len(self._unseen))):
            self._remove(self._unseen.pop())
        return bool(self._unseen)

    def end_list(self) -> None:
        self.drop_unseen(len(self._unseen))
        self._loading.end(self._name)

    def _remove(self, key: str) -> None:
        self._known.discard(key)
        self._hand_over(key, None)

    def _hand_over(self, key: str, item: T | None) -> None:
        with contained("read", f"{key} of {self._name}"):
            self._apply(key, item)
