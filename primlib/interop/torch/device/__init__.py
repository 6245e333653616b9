"""The PyTorch device "primlib". A module imports only those above it in this list.

pool          Blocks of device memory.
devices       What each index of the device has: an engine, a stream, a pool, a generator.
tensors       Tensors whose storage is a block.
transfers     Copies between the host and the device.
sharing       Which sizes a kernel takes as arguments, so that many shapes need one compile.
programs      The graph of one operator, lowered and ready to launch.
planning      From a call of an operator to such a program, by the table of rules.
host          The last resort, which runs an operator on the CPU.
forms         In-place and `out=` operators, and the functional ones that they derive from.
dispatch      What PyTorch calls for an operator: its program, or else its decomposition, or else the host.
copying, selecting, gradients, optimizers, attention, recurrent, autocast, collectives
              Operators that need more than a rule.
module        `torch.primlib`.
registration  `register`, which hands all of this to PyTorch.
"""
