"""The objects other than pods and nodes that decisions depend on: claims, groups, quotas, volumes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

T = TypeVar("T")


class Catalog:
    """Immutable values by their type and key. A new kind needs no change here."""

    def __init__(self) -> None:
        self._objects: defaultdict[type, dict[str, Any]] = defaultdict(dict)
        self._versions: Counter[type] = Counter()
        # Moves with every change, of any kind.
        self.clock = 0
        # Called with the type and key after each change, for indexes that keep themselves up to date.
        self.observers: list[Callable[[type, str], None]] = []
        self._derived: defaultdict[type, dict[Callable[..., Any], Any]] = defaultdict(dict)

    def all(self, kind: type[T]) -> Mapping[str, T]:
        return self._objects[kind]

    def get(self, kind: type[T], key: str) -> T | None:
        return self._objects[kind].get(key)

    def set(self, kind: type[T], key: str, value: T | None) -> bool:
        """Store the value, or remove it for None. Says whether anything changed."""
        objects = self._objects[kind]
        if objects.get(key) == value:
            return False
        if value is None:
            del objects[key]
        else:
            objects[key] = value
        self._versions[kind] += 1
        self.clock += 1
        self._derived.pop(kind, None)
        for observer in self.observers:
            observer(kind, key)
        return True

    def copy(self) -> "Catalog":
        """The same objects, with no observers."""
        twin = Catalog()
        twin._objects.update({kind: dict(objects) for kind, objects in self._objects.items()})
        twin._versions, twin.clock = self._versions.copy(), self.clock
        return twin

    def version(self, kind: type) -> int:
        return self._versions[kind]

    def derived(self, kind: type, build: Callable[["Catalog"], T]) -> T:
        """The result of `build`, kept until an object of that kind changes."""
        known = self._derived[kind]
        if build not in known:
            known[build] = build(self)
        value: T = known[build]
        return value
