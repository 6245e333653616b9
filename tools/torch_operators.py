"""PyTorch's operator samples (`op_db`) forward and backward, on the device and on the CPU."""

from __future__ import annotations

import argparse
import json
import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map

from primlib.interop.torch import register

MANUAL = Path(__file__).resolve().parent.parent / "docs" / "pytorch.md"
# Both relative and absolute, by the samples' type.
TOLERANCES = {"float32": 1e-4, "float64": 1e-7, "float16": 1e-2, "bfloat16": 5e-2}
TOLERANCES |= dict.fromkeys(["int64", "int32", "uint8", "bool"], 1e-4)  # for their results that are floats
# The values of these are random or unspecified, so only the shapes and types are compared.
UNSPECIFIED = re.compile(
    r"(new_)?empty.*|rand.*|.*dropout.*|normal.*|uniform|bernoulli|multinomial|cauchy|exponential|geometric|log_normal"
    r"|resize_|resize_as_|.*_lowrank|.*rrelu|.*fractional_max_pool.d"
)
VERDICTS = ("device", "host", "refused", "wrong")  # from the best to the worst


class Outcome(NamedTuple):
    name: str
    verdict: str
    samples: int
    detail: str = ""


def operators(dtype: torch.dtype = torch.float32) -> list[Any]:
    """The entries of `op_db` that PyTorch's CPU runs in this type."""
    from torch.testing._internal.common_methods_invocations import op_db

    return [info for info in op_db if dtype in info.supported_dtypes("cpu") and not info.name.startswith("jiterator")]


def _moved(x: Any, device: torch.device, widens: bool) -> Any:
    """A copy of a tensor with its whole storage, so that gaps, offsets and overlaps stay as they are."""
    if isinstance(x, torch.device) or (isinstance(x, str) and x == "cpu"):
        return device
    if not isinstance(x, torch.Tensor):
        return x
    if x.layout != torch.strided:
        raise NotImplementedError(f"the sample is {x.layout}")
    storage = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()).to(device, copy=True)
    if widens and x.is_floating_point():
        storage = storage.double()
    return storage.as_strided(x.shape, x.stride(), x.storage_offset()).detach().requires_grad_(x.requires_grad)


def _results(info: Any, sample: Any, device: torch.device, widens: bool = False) -> list[Any]:
    """The operator's results, and then the gradients of its inputs."""
    first, args, kwargs = tree_map(lambda x: _moved(x, device, widens), (sample.input, sample.args, sample.kwargs))
    if info.name == "tensor_split":  # its indices must be on the CPU
        args = sample.args
    results = info.op(first, *args, **kwargs)
    if "batch_norm" in info.name and isinstance(results, tuple) and not _is_training(info, sample):
        results = results[0]  # the others are unspecified: empty on the CPU, and the running statistics on CUDA
    inputs = [x for x in tree_leaves((first, args, kwargs)) if getattr(x, "requires_grad", False)]
    outputs = [x for x in tree_leaves(sample.output_process_fn_grad(results)) if getattr(x, "requires_grad", False)]
    if not inputs or not outputs:
        return tree_leaves(results)
    generator = torch.Generator().manual_seed(0)
    seeds = [torch.randn(x.shape, generator=generator).to(x.dtype).to(x.device) for x in outputs]
    return [*tree_leaves(results), *torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)]


def _compare(got: Sequence[Any], expected: Sequence[Any], has_values: bool, tolerance: float) -> None:
    for number, (x, y) in enumerate(zip(got, expected, strict=True)):
        if isinstance(y, torch.Tensor):
            assert isinstance(x, torch.Tensor), f"result {number} is {x}"
            assert (x.shape, x.dtype) == (y.shape, y.dtype), f"result {number} is {x.dtype} of {x.shape}, not {y.shape}"
            x = x.detach().cpu()
        if has_values and isinstance(y, (torch.Tensor, float)):
            is_exact = isinstance(y, torch.Tensor) and not (y.is_floating_point() or y.is_complex())
            limits = dict.fromkeys(["rtol", "atol"], 0 if is_exact else tolerance)
            torch.testing.assert_close(x, y, equal_nan=True, msg=f"result {number}: {{}}".format, **limits)
        elif has_values:
            assert x == y, f"result {number} is {x}, not {y}"


def _check_sample(info: Any, sample: Any, device: torch.device, has_values: bool, tolerance: float) -> None:
    """Where the CPU's own rounding may be to blame for a difference, its result in f64 decides."""
    cpu = torch.device("cpu")
    expected, got = _results(info, sample, cpu), _results(info, sample, device)
    try:
        _compare(got, expected, has_values, tolerance)
    except AssertionError as difference:
        try:
            exact = _results(info, sample, cpu, widens=True)
            rounded = [x.to(y.dtype) if isinstance(y, torch.Tensor) else x for x, y in zip(exact, expected)]
            _compare(got, rounded, has_values, tolerance)
        except (AssertionError, RuntimeError):
            raise difference from None


def check(info: Any, device: torch.device, most_samples: int | None = None, dtype: Any = torch.float32) -> Outcome:
    """The worst that happens to any of the operator's samples. With a limit, those that run are evenly spread."""
    torch.manual_seed(0)
    has_gradient = info.supports_autograd and dtype.is_floating_point and dtype in info.supported_backward_dtypes("cpu")
    samples = list(info.sample_inputs("cpu", dtype, requires_grad=has_gradient))
    if most_samples and len(samples) > most_samples:
        samples = [samples[(2 * n + 1) * len(samples) // (2 * most_samples)] for n in range(most_samples)]
    before = Counter(torch.primlib.host_fallbacks())
    refusal = ""
    for number, sample in enumerate(samples):
        is_random = bool(UNSPECIFIED.fullmatch(info.name) or sample.kwargs.get("dropout_p") or _drops(info, sample))
        try:
            _check_sample(info, sample, device, not is_random, TOLERANCES[str(dtype).removeprefix("torch.")])
        except AssertionError as error:
            return Outcome(info.full_name, "wrong", len(samples), f"sample {number}, {sample.summary()}: {error}")
        except Exception as error:
            refusal = refusal or f"sample {number}: {type(error).__name__}: {error}"
    if refusal:
        return Outcome(info.full_name, "refused", len(samples), refusal)
    on_host = Counter(torch.primlib.host_fallbacks()) - before
    return Outcome(info.full_name, "host" if on_host else "device", len(samples), " ".join(on_host))


def _is_training(info: Any, sample: Any) -> bool:
    return info.name == "_batch_norm_with_update" or any(x is True for x in sample.args)


def _drops(info: Any, sample: Any) -> bool:
    return info.name.endswith("multi_head_attention_forward") and sample.args[9] > 0


def summary(outcomes: Sequence[Outcome]) -> str:
    """The manual's table of counts, and its lists of the operators that do not stay on the device."""
    meanings = "stay on the device", "go through the host in some sample", "raise an error in some sample", "are wrong"
    lines = ["| operators that | count |", "|---|---|"]
    lists = []
    for verdict, meaning in zip(VERDICTS, meanings):
        names = sorted(
            outcome.name.removeprefix("nn.functional.") for outcome in outcomes if outcome.verdict == verdict
        )
        lines.append(f"| {meaning} | {len(names)} |")
        if names and verdict != "device":
            lists += ["", textwrap.fill(f"These {meaning}: " + ", ".join(f"`{name}`" for name in names) + ".", 150)]
    lines.append(f"| were tried, on {sum(outcome.samples for outcome in outcomes):,} samples | {len(outcomes)} |")
    return "\n".join(lines + lists)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default=".*", help="a regular expression for the operators' whole names")
    parser.add_argument("--engine", help='such as "gpu:1", or "cpu" for NumPy, which compiles nothing')
    parser.add_argument("--dtype", choices=TOLERANCES, default="float32")
    parser.add_argument("--samples", type=int, help="the most samples of each operator")
    parser.add_argument("--log", type=Path, help="a file with a line for each operator; a run goes on where it ends")
    parser.add_argument("--write", action="store_true", help="put the summary into the manual")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    dtype = getattr(torch, options.dtype)
    device = register(options.engine)
    logged = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    outcomes = {outcome.name: outcome for outcome in (Outcome(*json.loads(line)) for line in logged)}
    for info in operators(dtype):
        if info.full_name in outcomes or not re.fullmatch(options.pattern, info.full_name):
            continue
        outcome = outcomes[info.full_name] = check(info, device, options.samples, dtype)
        print(f"{outcome.verdict:8}{outcome.name} {' '.join(outcome.detail.split())[:400]}", flush=True)
        if options.log:
            with options.log.open("a") as log:
                print(json.dumps(outcome), file=log)
    text = summary(list(outcomes.values()))
    print(text)
    if options.write:
        start, end = "<!-- operators -->\n", "\n<!-- end of operators -->"
        page = MANUAL.read_text()
        MANUAL.write_text(page[: page.index(start)] + start + text + page[page.index(end) :])
    return int(any(outcome.verdict == "wrong" for outcome in outcomes.values()))
