"""The `berth.dev/disabled-gpus` annotation: the cards of a node that get no work."""

from collections.abc import Sequence

from berth.api import names
from berth.api.inventory import Card
from berth.api.text import comma_separated

# The fault of a card that has no other.
LISTED = f"it is listed in {names.DISABLED_GPUS}"


def names_card(entry: str, card: Card) -> bool:
    return entry.lower() in (card.uuid.lower(), str(card.index))


def disabled_cards(text: str, cards: Sequence[Card]) -> frozenset[str]:
    """Their UUIDs."""
    return frozenset(
        card.uuid for entry in comma_separated(text) for card in cards if names_card(entry, card)
    )


def unmatched(listed: Sequence[str], cards: Sequence[Card]) -> tuple[str, ...]:
    """The entries that name none of the cards: a misspelling, or a card that was taken out."""
    return tuple(entry for entry in listed if not any(names_card(entry, card) for card in cards))
