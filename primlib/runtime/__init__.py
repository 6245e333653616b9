"""Engines, memories and streams: where data lives and where work is queued."""
