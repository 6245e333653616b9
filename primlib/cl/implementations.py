"""The name under which the manual of release 0.1.0 added a kernel for a new op. `plugin.register` does that now."""

from primlib.cl.registry import PLUGGED

IMPLEMENTATIONS = PLUGGED
