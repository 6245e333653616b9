"""The primitives that are one formula: eltwise, map, binary, sum and PReLU."""
