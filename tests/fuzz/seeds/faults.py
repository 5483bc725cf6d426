"""Inputs that once found a fault, by target. Every run replays them."""

FAULTS = {
    # An order that is refused, with descriptors.
    "builder_orders": [b"\x03\xff"],
    "line": [bytes(12) + b"a.localhost"],
}
