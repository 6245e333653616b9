"""Problems off the beaten path: large strides, f64, padded blocks, and a sweep over layouts, types and directions.

Each problem is named by a direction and the arguments of `primlib bench` for its forward pass.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from primlib.bench.parse.grammar import expand
from tools.comparison.counterparts import against_pytorch
from tools.comparison.suite import Problem, Suite

FORWARD = ("forward",)
DATA = ("data",)
WITH_DATA = ("forward", "data")
WITH_WEIGHTS = ("forward", "weights")
ALL = ("forward", "data", "weights")

NCHW = "--stag=abx --wtag=abx --dtag=abx"
NHWC = "--stag=axb --wtag=axb --dtag=axb"

Table = Sequence[tuple[str, Sequence[str]]]  # a line of arguments, in which a comma gives a case for each value

LARGE_STRIDES: Table = [
    (f"--deconv {NCHW} mb1ic21ih32oc21oh264kh16sh8ph0", FORWARD),  # FCN's upsampling
    (f"--deconv {NHWC} mb1ic21ih32oc21oh264kh16sh8ph0", FORWARD),
    (f"--deconv {NCHW} mb1ic256ih28oc128oh224kh8sh8ph0", FORWARD),
    (f"--deconv {NCHW} mb1ic32id12oc32od36kd3sd3pd0", FORWARD),
    (f"--deconv {NCHW} mb1ic512iw200oc1ow32160kw320sw160pw0", FORWARD),  # a vocoder's last layer
    (f"--conv {NHWC} mb8ic64ih56oc64oh7kh8sh8ph0", DATA),
    (f"--conv {NCHW} mb4ic3ih224oc192oh14kh16sh16ph0", DATA),  # ViT's patches
]
F64: Table = [
    ("--matmul --dt=f64 --wtag=ab,ba 512x512:512x512", FORWARD),
    ("--matmul --dt=f64 --wtag=abx 1024x1024:1024x1024 128x768:768x3072 16x128x64:16x64x128", FORWARD),
    ("--matmul --dt=f64 --wtag=ab,ba 1x2048:2048x2048", FORWARD),
]
RESAMPLING: Table = [
    ("--resampling --alg=linear --tag=abx mb8ic64ih56oh112 mb8ic21ih65oh513 mb8ic3ih480oh224", WITH_DATA),
    ("--resampling --alg=linear --tag=abx mb2ic16id16od32 mb8ic64iw1000ow4000", WITH_DATA),
]
PADDED_BLOCKS: Table = [
    ("--softmax --stag=aBx16b 8x24x56x56", WITH_DATA),
    ("--softmax --stag=aBx8b 8x21x64x64", WITH_DATA),
    ("--bnorm --flags=CH --tag=aBx16b mb8ic24ih56", WITH_WEIGHTS),
    ("--bnorm --flags=GCH --tag=aBx16b mb8ic24ih56", FORWARD),
]

CONVOLUTIONS = [
    "mb4ic64ih28oc64kh3ph1",
    "mb4ic3ih224oc32oh112kh3sh2ph1",
    "g96mb4ic96ih28oc96kh7ph3",
    "g32mb4ic128ih28oc128kh3ph1",
]
SWEEP: Table = [
    *((f"--conv {layouts} {' '.join(CONVOLUTIONS)}", ALL) for layouts in (NCHW, NHWC)),
    (f"--conv {NCHW} mb4ic128iw1000oc128kw5pw2 mb1ic16id24oc16kd3pd1 mb4ic64ih32oc64kh3dh3ph4", ALL),
    (f"--conv {NHWC} --dt=bf16,f16,f64 mb4ic64ih28oc64kh3ph1", ALL),
    ("--conv --stag=aBx16b --wtag=abx --dtag=aBx16b mb4ic64ih28oc64kh3ph1 mb4ic24ih28oc72kh1", ALL),
    *(
        (f"--deconv {layouts} mb4ic128ih16oc64oh32kh4sh2ph1 mb4ic64ih32oc3oh64kh4sh2ph1", ALL)
        for layouts in (NCHW, NHWC)
    ),
    (f"--deconv {NCHW} mb1ic256iw200oc128ow1600kw16sw8pw4", ALL),
    ("--matmul --dt=bf16,f16 --wtag=ab,ba 256x768:768x768 1x2048:2048x2048", FORWARD),
    ("--matmul --wtag=abx 4096x16x16:4096x16x16 2048x2048:2048x1 16x65536:65536x16", FORWARD),
    (f"--ip {NCHW} --dt=f32,f64 mb64ic1024oc1000", ALL),
    ("--pool --alg=max,avg_np --tag=abx,axb,aBx16b mb8ic24ih112oh56kh3sh2ph1", WITH_DATA),
    ("--pool --alg=max --tag=abx mb2ic32id32od16kd2sd2 mb8ic64iw4000ow1000kw4sw4", WITH_DATA),
    ("--pool --alg=max --tag=axb --dt=bf16,f64 mb8ic64ih56oh28kh3sh2ph1", WITH_DATA),
    ("--resampling --alg=nearest --tag=abx,axb mb8ic64ih28oh56", WITH_DATA),
    ("--resampling --alg=linear --tag=axb,aBx16b mb8ic24ih28oh56", WITH_DATA),
    ("--resampling --alg=linear --tag=axb mb8ic3ih480oh224", FORWARD),
    ("--softmax --stag=abx,axb 8x21x64x64", WITH_DATA),
    ("--softmax --alg=LOGSOFTMAX 65536x10 32x32000", WITH_DATA),
    ("--softmax --sdt=bf16 --ddt=bf16 1024x1024", WITH_DATA),
    ("--softmax --sdt=f64 --ddt=f64 1024x1024", WITH_DATA),
    ("--bnorm --flags=CH --tag=abx,axb mb32ic512ih7 mb8ic3ih224", WITH_WEIGHTS),
    ("--bnorm --flags=CH --tag=axb --dt=bf16 mb8ic64ih56", WITH_WEIGHTS),
    ("--gnorm --flags=CH --tag=abx,axb,aBx16b g4mb8ic24ih56", WITH_WEIGHTS),
    ("--lnorm --flags=CH 1024x768 32768x24", WITH_WEIGHTS),
    ("--lnorm --flags=CH --dt=bf16 1024x768 32768x24", FORWARD),  # PyTorch's gradients are too rough to check against
    ("--reduction --alg=sum --stag=abx,axb,aBx16b 8x24x56x56:8x1x56x56 8x24x56x56:8x24x1x1", FORWARD),
    ("--eltwise --alg=gelu_erf,tanh_dst --dt=bf16,f64 8x24x56x56", WITH_DATA),
    ("--eltwise --alg=relu --tag=aBx16b 8x24x56x56", WITH_DATA),
    ("--binary --stag=abx:axb,aBx16b:aBx16b 8x24x56x56:8x24x56x56", FORWARD),
    ("--binary --stag=axb:axb 8x3x224x224:1x3x1x1 8x24x56x56:8x1x56x56", FORWARD),
    ("--prelu --stag=abx:abx,axb:abx,aBx16b:abx 8x24x56x56:1x24x1x1", WITH_DATA),
    ("--concat --stag=abx:abx,axb:axb,aBx16b:aBx16b 8x24x56x56:8x12x56x56", FORWARD),
    ("--shuffle --group=58 --tag=abx,axb,aBx16b 8x116x28x28", FORWARD),
]


def _problems(table: Table) -> Iterator[Problem]:
    for arguments, directions in table:
        for case in expand(arguments.split()):
            for direction in directions:
                yield Problem(f"{direction} {case.repro}", partial(against_pytorch, direction, case.op))


def _suite(name: str, title: str, table: Table) -> Suite:
    return Suite(name, title, "PyTorch", partial(_problems, table), position=75)


SUITES = [
    _suite("large-strides", "deconvolution and backward data with large strides", LARGE_STRIDES),
    _suite("f64", "matmul in f64", F64),
    _suite("resampling", "linear resampling in NCHW", RESAMPLING),
    _suite("padded-blocks", "softmax and batch norm on padded blocks", PADDED_BLOCKS),
    _suite("sweep", "a sweep of layouts, types and directions", SWEEP),
]
