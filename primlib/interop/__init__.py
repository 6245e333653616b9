"""Front ends that turn models of other frameworks into graph programs. Each needs its extra installed."""
