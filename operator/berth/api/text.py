"""Text for and from users: made safe to show, counted, cut short, or split."""

from collections.abc import Sequence
from datetime import UTC, datetime

LISTED = 4
_LAST_SECOND = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp()


def printable(text: object) -> str:
    """One line, in which escapes, line breaks and invisible characters are spelled out, such as `\\x1b`."""
    line = str(text)
    if line.isprintable():
        return line
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(int(max(0, min(_LAST_SECOND, seconds))), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def moment_of(text: str | None) -> datetime | None:
    """None if it is absent or unreadable. The API server stores years that Python has not."""
    try:
        return datetime.fromisoformat(text) if text else None
    except ValueError:
        return None


def hours_and_minutes(seconds: float) -> str:
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def comma_separated(text: str) -> list[str]:
    """Without the spaces around entries, and without empty ones."""
    return [entry for part in text.split(",") if (entry := part.strip())]


def some(items: Sequence[str], listed: int = LISTED) -> str:
    return ", ".join(items[:listed]) + f" and {len(items) - listed} more" * (len(items) > listed)


def span(seconds: float) -> str:
    minutes, second = divmod(max(0, int(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days}d{hour}h"
    return f"{hours}h{minute:02}m" if hours else f"{minutes}m" if minutes else f"{second}s"
