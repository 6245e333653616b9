"""The tiles that are worth trying on each kind of matrix unit. Their speeds are estimates, as in tiles.py."""

from primlib.cl.cores.gemm_gpu.tiles import DeviceClass, GpuTile

# The tiles of the pipelined variant.
MMA_CLASS = DeviceClass(
    2048,
    (
        GpuTile(128, 256, 64, warp_m=64, warp_n=64, speed=0.55, resident=1, stages=3),
        GpuTile(128, 128, 64, warp_m=64, warp_n=64, speed=0.52, resident=2, stages=3),
        GpuTile(128, 128, 32, warp_m=64, warp_n=64, speed=0.45, resident=2, stages=3),
        GpuTile(128, 64, 32, warp_m=64, warp_n=32, speed=0.35, resident=3, stages=4),
        GpuTile(64, 128, 32, warp_m=32, warp_n=64, speed=0.35, resident=3, stages=4),
        GpuTile(64, 64, 64, warp_m=32, warp_n=32, speed=0.28, resident=4, stages=3),
        GpuTile(32, 32, 32, warp_m=16, warp_n=32, speed=0.12, resident=8, stages=3),
    ),
)

_STAGED_32 = (
    GpuTile(128, 128, 32, warp_m=64, warp_n=32, speed=0.4, resident=2),
    GpuTile(64, 64, 32, warp_m=32, warp_n=32, speed=0.25, resident=4),
    GpuTile(16, 64, 64, warp_m=16, warp_n=16, speed=0.08, resident=4),
    GpuTile(32, 32, 32, warp_m=16, warp_n=32, speed=0.1, resident=8),
)
_STAGED_64 = (
    GpuTile(128, 128, 32, warp_m=64, warp_n=64, speed=0.55, resident=2, members=64),
    GpuTile(128, 64, 32, warp_m=64, warp_n=32, speed=0.45, resident=3, members=64),
    GpuTile(64, 64, 32, warp_m=32, warp_n=32, speed=0.35, resident=4, members=64),
    GpuTile(16, 64, 64, warp_m=16, warp_n=16, speed=0.12, resident=4, members=64),
    GpuTile(32, 32, 32, warp_m=16, warp_n=32, speed=0.15, resident=8, members=64),
)
_STAGED_16 = (
    GpuTile(128, 128, 32, warp_m=32, warp_n=32, speed=0.35, resident=2, members=16),
    GpuTile(64, 64, 32, warp_m=16, warp_n=32, speed=0.25, resident=4, members=16),
    GpuTile(16, 32, 32, warp_m=8, warp_n=16, speed=0.1, resident=8, members=16),
)
_STAGED_8 = (
    GpuTile(128, 128, 32, warp_m=32, warp_n=16, speed=0.35, resident=2, members=8),
    GpuTile(64, 32, 32, warp_m=16, warp_n=16, speed=0.25, resident=4, members=8),
    GpuTile(16, 32, 32, warp_m=8, warp_n=8, speed=0.1, resident=8, members=8),
)

# The tiles of the staged variant, by the kind of its matrix unit and the members of a warp.
STAGED_CLASSES = {
    ("mma", 32): DeviceClass(2048, _STAGED_32),
    ("mfma", 64): DeviceClass(512, _STAGED_64),
    ("mfma_cdna3", 64): DeviceClass(1024, _STAGED_64),
    ("wmma", 32): DeviceClass(512, _STAGED_32),
    ("wmma_rdna4", 32): DeviceClass(1024, _STAGED_32),
    ("dpas", 8): DeviceClass(1024, _STAGED_8, engines=16),
    ("dpas", 16): DeviceClass(1024, _STAGED_16, engines=8),
}

# The tiles of the staged variant on dot products. The first has too many sums for the registers of Intel's GPUs.
DOT_TILES = (
    GpuTile(128, 128, 16, warp_m=32, warp_n=64, speed=0.7, resident=1),
    GpuTile(64, 64, 16, warp_m=16, warp_n=32, speed=0.5, resident=2),
    GpuTile(16, 32, 16, warp_m=8, warp_n=32, speed=0.25, resident=8),
)
