"""At most one deadline for each key."""

import heapq


class Timers:
    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        # May hold deadlines that have since been moved or cancelled.
        self._heap: list[tuple[float, str]] = []

    def __contains__(self, key: str) -> bool:
        return key in self._due

    def set(self, key: str, time: float | None) -> None:
        """None cancels it."""
        if time is None:
            self._due.pop(key, None)
        elif self._due.get(key) != time:
            self._due[key] = time
            heapq.heappush(self._heap, (time, key))

    def next_due(self) -> float | None:
        while self._heap and self._due.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def pop_due(self, now: float) -> str | None:
        if not self._heap or (due := self.next_due()) is None or due > now:
            return None
        key = heapq.heappop(self._heap)[1]
        del self._due[key]
        return key
