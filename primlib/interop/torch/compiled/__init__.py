"""From a graph of ATen operators, as `torch.compile` traces it, to programs. Each module imports only those above it.

settings     The user's choices, and the report of what PyTorch runs.
sizes        PyTorch's symbolic sizes as named dims.
nodes        What a traced node is, and its translation by the table of rules.
lists        Operators on lists of tensors, as one operator for each tensor.
recycling    The memory of a program's results, which its next run may take again.
placements   Where tensors lie, and how a program reaches their bytes.
rewrites     Changes to the traced graph that save work, such as fusing cross-entropy.
segments     A part of the graph that runs as one program.
stages       Which nodes go into which program, and which PyTorch runs.
graphs       The graph with calls of segments in place of their nodes.
second_order Gradients of gradients, which PyTorch computes.
"""
