"""Folds over rows, then a map that uses their results: reduction, softmax and the norms."""
