"""Bridges to other libraries: ONNX models, `torch.compile`, MPI and pyopencl. Most need an extra installed."""
