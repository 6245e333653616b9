"""The operations that users build a graph with. Each checks its arguments, and appends nodes to their graph."""
