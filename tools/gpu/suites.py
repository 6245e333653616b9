"""The problems of the GPU report, as `primlib bench` arguments."""

from __future__ import annotations

import re

from primlib.bench.case import Case
from primlib.bench.parse.grammar import expand
from primlib.cl.implementations import IMPLEMENTATIONS

# Small problems with tails. Every implementation that takes one is checked against the reference.
VERIFY = """
--matmul --dt=f32,f16 --stag=ab,ba --wtag=ab,ba --bia-dt=f32 --attr-post-ops=sum+relu 296x200:200x280
--matmul --dt=f32,bf16 --attr-post-ops=add:f32:per_oc 3x131x1003:1x1003x67 2x70x64:2x64x72
--matmul --attr-fpmath=tf32 --stag=ab,ba --wtag=ab,ba 296x200:200x280
--conv --dt=f32,f16 --dir=FWD_B,BWD_D,BWD_WB --stag=abx,axb mb3ic48ih13oc72kh3ph1 g2mb3ic10ih12oc14kh3sh2ph1dh1
--conv --dt=f32,bf16 --dir=FWD_B,BWD_D,BWD_WB --stag=abx,axb g20mb3ic20ih12oc20kh3ph1 g18mb2ic18ih13oc18kh3sh2ph1
--pool --dir=FWD_D,BWD_D --tag=abx,axb --alg=max,avg_np mb3ic20ih16kh3sh2ph1 mb2ic19ih7kh7
--lrn --dir=FWD_D,BWD_D --tag=abx,axb --alg=ACROSS,WITHIN mb3ic20ih6 mb2ic19ih5ls3beta0.6
--eltwise --dt=f32,f16 --dir=FWD_D,BWD_D --alg=relu,gelu_erf 3x19x7x5
--reorder --sdt=f32 --ddt=f32,bf16 --stag=abx --dtag=abx,axb,aBx16b 3x72x9x8 2x19x7x5
--reorder --sdt=f32,s4 --ddt=u4,s8,f8_e4m3,f8_e5m2 --dtag=ba --attr-scales=src:per_dim_1 37x22
--reorder --runtime-dim-mask=7 --ddt=f32,s8 --dtag=abc,acb 2x19x37
--matmul --dt=f32,f16 --stag=abc --wtag=abc,acb --dtag=abc --runtime_dims_masks=7:7 2x70x19:2x19x136
--matmul --dt=u8:s8:s8,s8:s8:s32 --attr-zero-points=,src:common:2 70x200:200x72 9x4099:4099x12
--matmul --dt=f16:s4:f16 --attr-scales=wei:per_ocic:f16:16x1 70x64:64x72
--matmul --semiring=min_plus 70x67:67x72
--conv --dt=u8:s8:u8 --attr-scales=wei:per_oc --attr-zero-points=src:common:2 mb3ic24ih9oc20kh3ph1
--conv --alg=wino --dir=FWD_I,FWD_B,BWD_D,BWD_WB --stag=abx,axb mb3ic40ih13oc36kh3ph1
--deconv --dir=FWD_B,BWD_D,BWD_WB mb2ic12ih5oc10oh13kh2sh3ph0
--ip --dir=FWD_B,BWD_D,BWD_WB mb37ic12ih3oc70
--attention --dt=f32,f16 --causal=false,bottom_right 2x4x70x24:2x2x131x24:2x2x131x20:1x1x70x131
--reduction --sdt=f32,f16 --alg=sum,max --attr-post-ops=sum 37x1028:37x1 1031x36:1x36 2x70001:1x1
--softmax --dir=FWD_D,BWD_D --alg=SOFTMAX,LOGSOFTMAX 37x1031 2x19x264 1x70000
--bnorm --flags=CHA --dir=FWD_D,BWD_DW --tag=abx,axb mb17ic12iw301
--lnorm --flags=CH --dir=FWD_D,BWD_DW --dt=f32,bf16 130x200
--gnorm --flags=CH --dir=FWD_D,BWD_DW --tag=abx,axb g6mb2ic18iw20
--prelu --dir=FWD_D,BWD_DW --stag=abx,axb 3x12x20:1x12x1
--binary --alg=add,select --stag=abx:abx 2x3x196:1x3x1 --alg=sub --stag=aBx8b:abx 2x11x3:2x1x3
--sum --sdt=f32:bf16:s8 --scales=0.5:2:-1 3x7x5
--concat --stag=axb 2x8x3:2x12x3:2x4x3
--shuffle --dir=FWD_D,BWD_D --group=2 2x6x12
--resampling --dir=FWD_D,BWD_D --tag=axb --alg=nearest,linear mb1ic12ih3oh5iw7ow2
--gather --dir=FWD_D,BWD_D --dt=f32,f16 50x12:90x1
--pad --before=-1:4 --after=2:-4 --interior=1:0 --flip=1 --value=3 4x16
--random --advance=true --tag=axb 2x52x3
"""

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
--attention --dt=f16 16x32x1x128:16x32x2048x128:16x32x2048x128
""",
    "winograd": "--conv --dir=FWD_I --alg=direct,wino mb32ic64ih56oc64kh3ph1 mb32ic256ih28oc256kh3ph1",
    "int8": """
--matmul --dt=s8:s8:s32 --wtag=ba 4096x4096:4096x4096
--conv --dir=FWD_I --dt=u8:s8:u8 mb32ic256ih14oc256kh3ph1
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
    """Those that a GPU runs. Two have no bench arguments, and share their kernels with eltwise and with Winograd."""
    names = (f"{kind.__name__} {each.name}" for kind, listed in IMPLEMENTATIONS.items() for each in listed)
    return [name for name in names if not re.search("_cpu$|cl:map:|cl:reorder:winograd", name)]


def cases(lines: str) -> list[Case]:
    return [case for line in lines.strip().splitlines() for case in expand(line.split())]
