"""Devices that imitate each vendor's matrix unit on the device at hand."""

import dataclasses

from primlib.cl.cores.gemm_gpu.matrix_unit import INTEL_EXTENSION

UNITS = {
    "mma": {},
    "mfma": {"architecture": "gfx942"},
    "wmma": {"architecture": "gfx1100"},
    "wmma_rdna4": {"architecture": "gfx1201"},
    "dpas8": {"extensions": (INTEL_EXTENSION,), "sub_group_sizes": (8, 16, 32)},
    "dpas16": {"extensions": (INTEL_EXTENSION,), "sub_group_sizes": (16, 32)},
}


def imitate(engine, monkeypatch, unit, **facts):
    """Make the engine run the portable twin of a unit, with its self-check taken as passed."""
    changes = {"is_cpu": True, "compute_capability": 0, "architecture": "", "extensions": (), "fault": _no_fault}
    device = dataclasses.replace(engine.backend.device, **changes | UNITS[unit] | facts)
    monkeypatch.setattr(engine.backend, "device", device)
    return engine


def _no_fault(feature):
    return ""
