KERNELS: dict = {}  # SHIM: use primlib.cpu.backend.REFERENCES, which maps an op's class to its function
