"""From an optimised graph to launches on a device."""
