"""Maps: primitives whose every output element is computed on its own, from eltwise and reorder to resampling."""
