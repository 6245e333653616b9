# SHIM: use IMPLEMENTATIONS of ops/concat.py, ops/pad.py and ops/shuffle.py
from primlib.cl.ops import concat as _concat
from primlib.cl.ops import pad as _pad
from primlib.cl.ops import shuffle as _shuffle

concat, pad, shuffle = _concat.describe, _pad.describe, _shuffle.describe
