"""Op descriptors, one family to a file: validation, shape inference and the list of arguments."""
