"""The operations that users build a graph with."""
