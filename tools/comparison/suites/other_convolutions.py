"""Narrow groups, signals, volumes and deconvolution, on the layers of published networks.

Both libraries choose their layouts and pack their weights. oneDNN runs on channels-last data and, for a convolution,
also on its blocked layout.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

import primlib as pl
from tools.comparison.sides import primlib_side, random_inputs, tensors
from tools.comparison.suite import Contest, Suite, bench_problems
from tools.comparison.suites.forward import NO_POST_OP, against_onednn, for_onednn, onednn_side

RESNEXT = [  # ResNeXt-50 32x4d, which has 4 to 32 channels in a group
    'g32ic128ih56oc128kh3ph1n"stage1*3"',
    'g32ic256ih56oc256oh28kh3sh2ph1n"stage2_entry"',
    'g32ic256ih28oc256kh3ph1n"stage2*3"',
    'g32ic512ih28oc512oh14kh3sh2ph1n"stage3_entry"',
    'g32ic512ih14oc512kh3ph1n"stage3*5"',
    'g32ic1024ih14oc1024oh7kh3sh2ph1n"stage4_entry"',
    'g32ic1024ih7oc1024kh3ph1n"stage4*2"',
]
SIGNALS = [
    'ic80iw3000oc384kw3pw1n"whisper_conv1"',
    'ic384iw3000oc384ow1500kw3sw2pw1n"whisper_conv2"',
    'ic1iw16000oc512ow3199kw10sw5pw0n"wav2vec2_conv0"',
    'ic512iw3199oc512ow1599kw3sw2pw0n"wav2vec2_conv1"',
    'ic128iw6400oc128kw7dw2pw9n"hifigan_dilated"',
    'ic32iw25600oc32kw11pw5n"hifigan_narrow"',
    'ic32iw25600oc1kw7pw3n"hifigan_output"',
    'g256ic256iw500oc256kw31pw15n"conformer_depthwise"',
]
VOLUMES = [
    'ic1id48oc32kd3pd1n"unet3d_stem"',
    'ic32id32oc32kd3pd1n"unet3d_level1"',
    'ic32id32oc64od16kd3sd2pd1n"unet3d_down"',
    'ic3id16ih112iw112oc64od16oh56ow56kd3kh7kw7sd1sh2sw2pd1ph3pw3n"r3d_stem"',
    'ic128id8ih28iw28oc128kd3kh3kw3pd1ph1pw1n"r3d_stage2"',
    'ic512id2ih7iw7oc512kd3kh3kw3pd1ph1pw1n"r3d_stage4"',
    'ic144id16ih56iw56oc64kd3kh1kw1pd1ph0pw0n"r2plus1d_temporal"',
]
DECONVOLUTIONS = [
    'mb16ic512ih4oc256oh8kh4sh2ph1n"dcgan_layer2"',
    'mb16ic128ih16oc64oh32kh4sh2ph1n"dcgan_layer4"',
    'mb16ic64ih32oc3oh64kh4sh2ph1n"dcgan_output"',
    'mb1ic1024ih28oc512oh56kh2sh2ph0n"unet_up1"',
    'mb1ic128ih196oc64oh392kh2sh2ph0n"unet_up4"',
    'mb1ic256ih32iw24oc256oh64ow48kh4kw4sh2sw2ph1pw1n"simple_pose"',
    'mb1ic256iw800oc128ow6400kw16sw8pw4n"hifigan_up2"',
    'mb1ic64iw12800oc32ow25600kw4sw2pw1n"hifigan_up4"',
]


def deconvolution(op: pl.DeconvForward, engine: pl.Engine) -> Contest:
    inputs = random_inputs(op)
    src, weights, bias, (padding, *rest) = for_onednn(op, tensors(inputs))
    window = padding, [0] * len(padding), *rest  # with no output padding
    weights = weights.transpose(0, 1).contiguous()
    packed = torch.ops.mkldnn._reorder_convolution_transpose_weight(weights, *window, src.shape)
    deconvolve = torch.ops.mkldnn._convolution_transpose_pointwise.default
    peer = onednn_side("oneDNN", partial(deconvolve, src, packed, bias, *window, *NO_POST_OP), op)
    return Contest(primlib_side(pl.PrimitiveDesc(engine, op.with_any(*op.descs)), inputs), [peer])


def _problems(options: str, layers: Sequence[str], contest: Callable[..., Contest] = against_onednn) -> Any:
    return partial(bench_problems, [*options.split(), *layers], contest)


def _resnext(name: str, batch: int) -> Suite:
    problems = _problems(f"--conv --alg=auto --mb={batch}", RESNEXT)
    return Suite(name, f"ResNeXt-50's grouped layers, batch {batch}", "oneDNN", problems, position=42, summary="sum")


SUITES = [
    _resnext("narrow-groups", batch=1),
    _resnext("narrow-groups-batch8", batch=8),
    Suite("conv1d", "1D convolution", "oneDNN", _problems("--conv --alg=auto --mb=1", SIGNALS), position=43),
    Suite("conv3d", "3D convolution", "oneDNN", _problems("--conv --alg=auto --mb=1", VOLUMES), position=43),
    Suite("deconv", "deconvolution", "oneDNN", _problems("--deconv", DECONVOLUTIONS, deconvolution), position=43),
]
