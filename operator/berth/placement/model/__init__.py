"""Nodes and pods as the core sees them. All are immutable; a change is a new value."""

from berth.placement.model.nodes import CardKind, Node
from berth.placement.model.pods import InlineDisk, Phase, Pod, Seat, key_of
from berth.placement.model.shapes import (
    CpuPolicy,
    GpuAsk,
    GpuPolicy,
    NumaPolicy,
    Pinning,
    Shape,
    is_accelerator,
)

__all__ = [
    "CardKind",
    "CpuPolicy",
    "GpuAsk",
    "GpuPolicy",
    "InlineDisk",
    "Node",
    "NumaPolicy",
    "Phase",
    "Pinning",
    "Pod",
    "Seat",
    "Shape",
    "is_accelerator",
    "key_of",
]
