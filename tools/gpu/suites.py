"""The problems of the GPU report, as `primlib bench` arguments."""

from __future__ import annotations

import re
from collections.abc import Iterator

from primlib.bench.drivers import DRIVERS
from primlib.bench.parse.case import Case
from primlib.bench.parse.grammar import expand
from primlib.bench.samples import command_lines
from primlib.cl.registry import all_built_in

# Small problems with tails. Every implementation that takes one is checked against the reference.
VERIFY = "\n".join(command_lines(DRIVERS))

TIMED = {
    "matmul": """
--matmul --dt=f32,f16,bf16 4096x4096:4096x4096
--matmul --attr-fpmath=tf32 4096x4096:4096x4096
""",
    "matmul-shapes": """
--matmul --dt=f32,f16 --wtag=ba 4096x4096:4096x4096
--matmul --dt=f32,f16 --stag=ba 4096x4096:4096x4096
--matmul --dt=f32,f16 1024x1024:1024x1024 2048x2048:2048x2048 8192x8192:8192x8192 4000x4000:4000x4000
--matmul --dt=f32,f16 4096x768:768x3072 4096x3072:3072x768 384x128x64:384x64x128 16x4096:4096x4096
""",
    "resnet50": "--conv --dir=FWD_I --mb=32 --batch=resnet50",
    # Each moves 200 to 500 MB, far more than any last-level cache holds.
    "eltwise": """
--eltwise --dt=f32,bf16 --alg=relu,gelu_erf 64x256x56x56
--eltwise --dir=BWD_D --alg=relu,gelu_erf 32x256x56x56
""",
    "reorder": """
--reorder --ddt=f16 64x256x56x56
--reorder --dtag=axb,aBx16b 64x256x56x56
--reorder --stag=axb 64x256x56x56
--reorder --sdt=f16 --ddt=f16 --dtag=axb 64x256x56x56
--reorder --dtag=ba 8192x6144
""",
    "pool": """
--pool --dir=FWD_I,FWD_D,BWD_D --tag=abx,axb mb96ic64ih112oh56kh3sh2ph1
--pool --dir=FWD_I --tag=abx,axb mb48ic128ih112kh2sh2 --alg=avg_np mb768ic2048ih7kh7
--pool --dir=FWD_I --dt=f16 --tag=axb mb192ic64ih112oh56kh3sh2ph1
""",
    "lrn": """
--lrn --tag=abx,axb --dir=FWD_I mb192ic96ih55 --dir=BWD_D mb128ic256ih27
--lrn --dir=FWD_I --dt=f16 mb384ic96ih55
""",
    "depthwise": """
--conv --stag=abx,axb g32mb128ic32ih112oc32kh3ph1 g512mb512ic512ih14oc512kh3ph1 g64mb96ic64ih112oc64kh3sh2ph1
--conv --stag=abx,axb --dir=BWD_D g64mb96ic64ih112oc64kh3sh2ph1 --dir=BWD_WB g128mb128ic128ih56oc128kh3ph1
--conv --dt=f16 --stag=axb g128mb256ic128ih56oc128kh3ph1
""",
    "rows": """
--softmax --dir=FWD_D,BWD_D 131072x256 4096x8192 32x256x3136 --dir=FWD_D --sdt=f16 --ddt=f16 8192x8192
--lnorm --flags=CH --dir=FWD_I,BWD_DW 32768x1024
--bnorm --flags=CH --dir=FWD_D,BWD_DW --tag=abx,axb mb32ic256ih56
--gnorm --flags=CH --tag=abx,axb g32mb32ic256ih56
--reduction 8192x8192:8192x1 8192x8192:1x8192 67108864:1
""",
    "maps": """
--binary --stag=abx:abx,axb:axb 32x256x56x56:32x256x56x56 64x256x56x56:1x256x1x1
--concat --stag=abx,axb 32x256x56x56:32x256x56x56
--resampling --tag=abx,axb --alg=nearest,linear mb16ic256ih56oh112
--gather --dir=FWD_D,BWD_D 32768x1024:32768x1
--random 64x256x56x56
""",
    "attention": """
--attention --dt=f32,f16 --causal=false,top_left 8x12x1024x64:8x12x1024x64:8x12x1024x64
--attention --dt=f16 4x16x2048x128:4x16x2048x128:4x16x2048x128
--attention --dt=f16 16x32x1x128:16x32x2048x128:16x32x2048x128 1x32x1x128:1x8x8192x128:1x8x8192x128
""",
    "winograd": "--conv --dir=FWD_I --alg=direct,wino mb32ic64ih56oc64kh3ph1 mb32ic256ih28oc256kh3ph1",
    "int8": """
--matmul --dt=s8:s8:s32 --wtag=ba 4096x4096:4096x4096
--conv --dir=FWD_I --dt=u8:s8:u8 mb32ic256ih14oc256kh3ph1
--matmul --impl=dot_gpu --dt=s8:s8:s32 --wtag=ba 4096x4096:4096x4096
""",
    "runtime-dims": """
--matmul --stag=ab --wtag=ab --dtag=ab --runtime_dims_masks=3:3 4096x4096:4096x4096 4001x4001:4001x4001
--reorder --runtime-dim-mask=15 --dtag=axb 64x256x56x56
""",
    "resnet50-nchw": "--conv --dir=FWD_I --mb=32 --stag=abx --wtag=abx --batch=resnet50",
    "resnet50-data": "--conv --dir=BWD_D --mb=32 --batch=resnet50",
    "resnet50-weights": "--conv --dir=BWD_W --mb=32 --batch=resnet50",
    "resnet50-f16": "--conv --dir=FWD_I --dt=f16 --mb=32 --batch=resnet50",
}

# Sizes that a CPU device gets through, to try the report itself and to compare the tiling with CLBlast's.
SMALL = {
    "verify": "--matmul --dt=f32,f16 37x50:50x41\n--conv --dir=FWD_B,BWD_D mb1ic5ih6oc7kh3ph1",
    "matmul": "--matmul 256x256:256x256 512x512:512x512 1024x1024:1024x1024",
    "conv": "--conv --dir=FWD_I,BWD_D,BWD_W mb1ic64ih14oc64kh3ph1",
    "memory": "--eltwise 4x64x56x56",
}
SUITES = {"verify": VERIFY, **TIMED}


def implementations() -> list[str]:
    """Those that a GPU runs. Winograd's reorder has no problem of its own, and runs with each of its convolutions."""
    names = (f"{kind.__name__} {each.name}" for kind, listed in all_built_in().items() for each in listed)
    return [name for name in names if not re.search("_cpu$|cl:reorder:winograd", name)]


def cases(lines: str) -> list[Case]:
    return [case for line in lines.strip().splitlines() for case in _cases_of(line.split())]


def _cases_of(words: list[str]) -> Iterator[Case]:
    """The first word may also name a driver that `primlib bench` has no flag for, such as --integer_map."""
    driver = DRIVERS.get(words[0].removeprefix("--"))
    return expand(words[1:], driver) if driver and not driver.example else expand(words)
