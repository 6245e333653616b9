"""The place where release 0.1.0 kept Winograd. Pickles of packed descriptors name it, so it must stay importable."""
