"""What `tools/compare` runs."""
