"""Op descriptors, one family to a file: its arguments, its validation and its shape inference.

The other files are what families share: `axis`, `parameters`, `window` (sliding windows), `weighted` (ops with weights
and a bias), `sources` (ops with numbered inputs), and `restate` and `views` (ops that run as another op).
"""
