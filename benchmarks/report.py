"""A benchmark's figures, each beside its target."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median
from typing import NamedTuple, NoReturn

from berth.errors import BerthError
from berth.sandbox.process import exit_on_signals


class Figure(NamedTuple):
    name: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def missed(self) -> bool:
        too_low = self.at_least is not None and self.value < self.at_least
        return too_low or (self.at_most is not None and self.value > self.at_most)

    def __str__(self) -> str:
        bounds = (("at least", self.at_least), ("at most", self.at_most))
        target = ", ".join(f"{words} {_number(bound)}" for words, bound in bounds if bound is not None)
        verdict = f"{target}: {'MISSED' if self.missed else 'met'}" if target else ""
        return f"  {self.name:<62} {_number(self.value):>7} {self.unit:<7} {verdict}".rstrip()


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"


def medians(runs: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {key: median(each[key] for each in runs) for key in runs[0]}


def show(figures: Iterable[Figure]) -> bool:
    """Prints each as it comes, and says whether all targets were met."""
    met = True
    for figure in figures:
        print(figure, flush=True)
        met &= not figure.missed
    return met


def exit_with(main: Callable[[], bool]) -> NoReturn:
    """`main` says whether all targets were met. A signal unwinds it, so that no server is left running."""
    try:
        with exit_on_signals():
            met = main()
    except BerthError as error:
        sys.exit(str(error))
    sys.exit(0 if met else 1)
