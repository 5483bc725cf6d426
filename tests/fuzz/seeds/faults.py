"""Inputs that once found a fault, by target. Every run replays them."""

FAULTS = {}
