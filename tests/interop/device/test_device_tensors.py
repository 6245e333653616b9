"""Tensors on the device behave as those on the CPU do."""

import copy
import io
import math
import pickle
import threading

import pytest
import torch
from torch.nn import functional

import primlib as pl
from primlib.interop.torch import HostFallback, register
from primlib.interop.torch.device import host, tensors

EDGES = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, -3.5, 1e-6, 0.999999, 1e30, math.inf, -math.inf, math.nan]


def numbers(device, *dims, dtype=torch.float32):
    return (torch.arange(math.prod(dims)) * 7 % 11 - 4).reshape(dims).to(dtype).to(device)


def write_through_views(d):
    x = numbers(d, 4, 6)
    x[1:3, ::2].mul_(2)
    x.t()[5] = 9
    x.view(2, 12)[1].add_(x[0].repeat(2))
    x.diagonal().zero_()
    x[:, 1] = torch.arange(4)
    return x


def write_where_it_reads(d):
    x = numbers(d, 5, 5)
    x.mul_(x)
    x[0].copy_(x[1])
    x[:, 2].add_(x[:, 3])
    return x


def write_to_out(d):
    grown, gapped = torch.empty(0, device=d), torch.zeros(3, 8, dtype=torch.float64, device=d)
    torch.add(numbers(d, 3, 4), 1, out=grown)
    torch.mul(grown, grown, out=gapped[:, ::2])
    values, places = torch.empty(0, device=d), torch.empty(0, dtype=torch.int64, device=d)
    torch.max(grown, 1, out=(values, places))
    return grown, gapped, values, places


def resize(d):
    x = numbers(d, 4)
    view = x[1:]
    x.resize_(1000)[2] = 50
    return x[:4], view


def assign_by_index(d):
    x = numbers(d, 3, 4, 5)
    x[x > 3] = -1
    x[[0, 2], :, [-1, 1]] = numbers(d, 4)
    x[x < -2] = x[x < -2] * 10
    x.index_put_((torch.tensor([1, 1]),), numbers(d, 5), accumulate=True)
    return x, x[:, [1, -1], [0, 2]], x[torch.tensor([True, False, True], device=d)], x.nonzero()


def promote(d):
    whole, truth, half = numbers(d, 6, dtype=torch.int64), numbers(d, 6) > 0, numbers(d, 6, dtype=torch.float16)
    mixed = (
        whole + 0.5,
        whole / 2,
        whole // -3,
        whole % 3,
        truth + truth,
        truth * 3,
        half * whole,
        half + half.bfloat16(),
    )
    scalars = half * torch.tensor(0.5), (half / 10) == 0.1, whole * 2**40 + 1, whole.byte() + 250, (half / 3).long()
    return *mixed, *scalars, truth.sum(), ~truth, whole.int() * 2**30


def convert_operands(d):
    """A number or a tensor without dims takes the type of the other operand, by wrapping around or by rounding."""
    byte, signed = torch.tensor([0, 255], dtype=torch.uint8, device=d), numbers(d, 3, dtype=torch.int8)
    coarse, minus_one = torch.tensor([100, 1.5], dtype=torch.bfloat16, device=d), torch.tensor(-1, device=d)
    compared = byte == -1, byte == minus_one, signed < 200, signed[:2] < byte, (byte > 0) == 257
    rounded = coarse % 0.1, coarse.fmod(0.1), 1000.1 % coarse, coarse**10.1, coarse ** torch.tensor(10.1)
    stored = torch.where(byte > 0, byte, minus_one), torch.constant_pad_nd(byte, (1, 0), -1), byte.clone().copy_(7)
    patched = torch.select_scatter(byte[None], coarse + 0.25, 0, 0), torch.slice_scatter(byte > 0, byte).byte()
    shifted = torch.bitwise_left_shift(byte, 1), torch.bitwise_right_shift(64, signed.abs()), torch.bitwise_and(6, byte)
    return compared, rounded, stored, patched, shifted


def meet_extremes(d):
    spreads = [torch.tensor([size, 3.0 * size], device=d).std() / size for size in (1e20, 1e-30, 1)]
    x = torch.tensor([-5.0, -3, 3, 5], device=d)
    huge = torch.full_like(x, math.inf)
    return spreads, torch.ops.aten.hardsigmoid_backward(huge, x), torch.ops.aten.hardswish_backward(huge, x)


def step_in_f16(d):
    """The square of this gradient is too small for f16, so the step must use it before it is rounded."""
    parameter = torch.ones(1, dtype=torch.float16, device=d, requires_grad=True)
    parameter.grad = torch.full_like(parameter, 1e-3)
    torch.optim.Adam([parameter], 1e-2, fused=True).step()
    return parameter


def change_numbers(d):
    x = numbers(d, 3)
    return [(x * number, x.add(x, alpha=number), torch.arange(number, 9, device=d)) for number in (1, 2, 2.5, -0.0)]


def hold_nothing(d):
    x = numbers(d, 0, 3)
    return x + 1, x.sum(0), x.t() @ x, torch.cat([x, numbers(d, 2, 3)]), x.all(), x.mean(0), x.clone().fill_(1)


def keep_layouts(d):
    x = numbers(d, 2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    results = x + 1, x.relu(), x.half(), x.clone(), x[0].expand(2, 3, 4, 5) * 2, x.contiguous()
    return results, [result.stride() for result in results[:4]]


def infer(d):
    with torch.inference_mode():
        y = numbers(d, 3) * 2
    return y, y.is_inference(), numbers(d, 3).is_inference()


def save_and_copy(d):
    x = numbers(d, 4, 3)
    file = io.BytesIO()
    torch.save({"whole": x, "row": x[1], "bytes": x.to(torch.int8)}, file)
    file.seek(0)
    loaded, copied = torch.load(file), copy.deepcopy([x, x[2]])
    loaded["row"].fill_(1)
    copied[1].fill_(2)
    assert loaded["whole"].device == copied[0].device == x.device
    return x, loaded, copied, x.to("cpu", non_blocking=True), x.tolist(), pickle.loads(pickle.dumps(x[1:]))


@pytest.mark.parametrize(
    "program",
    [
        write_through_views, write_where_it_reads, write_to_out, resize, assign_by_index, promote, change_numbers,
        hold_nothing, keep_layouts, infer, save_and_copy, convert_operands, meet_extremes, step_in_f16,
    ],
)  # fmt: skip
def test_program_gives_what_it_does_on_the_cpu(device, program):
    torch.testing.assert_close(program(device), program("cpu"), check_device=False, equal_nan=True)


@pytest.mark.parametrize(
    "name",
    "sign signbit ceil trunc round rsqrt exp2 log2 log10 erf erfc erfinv angle sigmoid relu isinf "  # noqa: SIM905
    "atan2 hypot copysign remainder fmod floor_divide fmax minimum pow".split(),
)
def test_functions_at_their_edges(device, name):
    x = torch.tensor(EDGES)
    is_binary = name in ("atan2", "hypot", "copysign", "remainder", "fmod", "floor_divide", "fmax", "minimum", "pow")
    operands = [x[:, None], x[x.abs() != 1e-6]] if is_binary else [x]
    if name in ("remainder", "fmod", "floor_divide"):  # the CPU's vector code overflows where the quotient does
        operands[0] = x[x != 1e30][:, None]
    got = getattr(torch, name)(*(operand.to(device) for operand in operands))
    torch.testing.assert_close(got.cpu(), getattr(torch, name)(*operands), equal_nan=True, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize(("name", "base", "powers"), [("log2", 2, range(-126, 128)), ("log10", 10, range(11))])
def test_logarithm_of_a_power_is_whole(cpu_family, name, base, powers):
    x = torch.tensor([float(base**power) for power in powers], device=register(cpu_family))
    assert getattr(x, name)().tolist() == list(powers)


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda x: x + x[:2], RuntimeError),
        (lambda x: x @ x.double().t(), RuntimeError),
        (lambda x: x.long().add_(0.5), RuntimeError),
        (lambda x: x[0].add_(x), RuntimeError),
        (lambda x: x[0].expand(3, 4).add_(1), RuntimeError),
        (lambda x: torch.add(x, 1, out=x.long()), RuntimeError),
        (lambda x: x.as_strided((99,), (1,)), RuntimeError),
        (lambda x: (x.long() // 0).cpu(), RuntimeError),
        (lambda x: x.half().masked_fill(x > 0, -1).masked_fill(x > 0, -100_000), RuntimeError),
        (lambda x: x.byte().clamp(0, 300), RuntimeError),
        (lambda x: functional.pad(x.byte(), (1, 0), value=300), RuntimeError),
        (lambda x: x.uniform_(2, 1).cpu(), RuntimeError),
        (lambda x: x.byte().random_(0, 1000), RuntimeError),
        (lambda x: x.index_put_([x[:1, 0] < 0], x.new_ones(())), IndexError),
        (lambda x: x[[3]].cpu(), IndexError),
        (lambda x: x.index_select(0, x[0].long()).cpu(), IndexError),
        (lambda x: functional.embedding(x[0].long(), x).cpu(), IndexError),
        (lambda x: functional.cross_entropy(x, x[:, 0].long()).item(), IndexError),
    ],
)
def test_mistakes_raise_as_on_the_cpu_and_leave_the_device_working(device, mistake, error):
    for place in "cpu", device:
        with pytest.raises(error):
            mistake(numbers(place, 3, 4))
    assert numbers(device, 3).tolist() == [-4, 3, -1]


def test_tensors_of_two_devices_do_not_mix(device, cpu_family):
    x = numbers(device, 3)
    for other in "cpu", register(cpu_family):
        with pytest.raises(RuntimeError, match="same device"):
            x + x.to(other)
        assert x.to(other).to(device).equal(x)
    with pytest.raises(RuntimeError, match="writes to the cpu"):
        torch.tensor(1.0).add_(x[0])
    assert x.untyped_storage().new().device == device
    with pytest.raises(RuntimeError, match="there is no device primlib:99"):
        x.to("primlib:99")


def test_operator_without_a_kernel_is_right_and_warns_once(device):
    x = numbers("cpu", 3, 3) + torch.eye(3)
    with pytest.warns(HostFallback, match="linalg_inv_ex") as caught:
        inverses = [torch.linalg.inv(x.to(device)) for _ in range(2)]
    assert len(caught) == 1
    assert inverses[1].device == device
    torch.testing.assert_close(inverses[1].cpu(), torch.linalg.inv(x))
    assert torch.primlib.host_fallbacks() == {"linalg_inv_ex": 2}
    host.CALLS.clear()


@pytest.mark.filterwarnings("ignore::primlib.interop.torch.HostFallback")
def test_generator_of_the_cpu_gives_its_own_numbers(device):
    def draws(place):
        generator = torch.Generator().manual_seed(1)
        ones = torch.ones(8, device=place)
        order = torch.randperm(8, generator=generator, device=place)
        return order, ones.multinomial(3, generator=generator), ones.log_normal_(generator=generator)

    torch.testing.assert_close(draws(device), draws("cpu"), check_device=False)
    host.CALLS.clear()


def test_random_numbers_follow_the_seed_and_their_distributions(device):
    def draws():
        return [torch.rand(20_000, device=device), torch.empty(20_000, device=device).normal_(3, 2)]

    torch.manual_seed(1)
    first, state, second = draws(), torch.primlib.get_rng_state(device), draws()
    torch.manual_seed(1)
    torch.testing.assert_close(draws(), first, rtol=0, atol=0)
    torch.primlib.set_rng_state(state, device)
    torch.testing.assert_close(draws(), second, rtol=0, atol=0)
    torch.manual_seed(1 + 2**32)
    assert not first[0].equal(second[0])
    assert not first[0].equal(draws()[0])

    ones = torch.ones(20_000, device=device)
    chosen = torch.multinomial(torch.tensor([0.0, 1, 3], device=device).expand(20_000, 3), 1)
    samples = [
        *first,
        functional.dropout(ones, 0.2),
        ones.bernoulli(0.3),
        torch.randint_like(ones, 2, 5),
        chosen.float(),
    ]
    moments = [[x.mean().item(), x.var().item()] for x in samples]
    expected = [[1 / 2, 1 / 12], [3, 4], [1, 1 / 4], [0.3, 0.21], [3, 2 / 3], [1.75, 3 / 16]]
    torch.testing.assert_close(moments, expected, rtol=0.04, atol=0, check_dtype=False)
    assert sorted(torch.randperm(50, device=device).tolist()) == list(range(50))


def test_no_operator_waits_until_the_host_reads(cpu_family):
    from primlib.cl.driver.opencl import cl

    device = register(cpu_family)

    def work(scale):
        x = numbers(device, 8)
        x[2:4] = torch.ones(2)
        return (x * scale).clone()

    work(1.5).cpu()  # it compiles
    gate = cl.UserEvent(cpu_family.backend.context)
    cl.enqueue_barrier(tensors.device_of(work(1.5)).stream.queue.handle, [gate])
    results = []
    thread = threading.Thread(target=lambda: results.append(work(0.25)))
    thread.start()
    thread.join(60)
    has_finished = bool(results)
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert has_finished
    assert results[0].tolist() == [-1, 0.75, 0.25, 0.25, 0.5, -0.5, 1.25, 0.25]


def test_running_out_of_memory_raises_and_the_process_goes_on(device, monkeypatch):
    torch.primlib.empty_cache()
    pool = tensors.device_of(numbers(device, 1)).pool
    monkeypatch.setattr(pool, "limit", pool.reserved + 2**22)
    held = []
    with pytest.raises(torch.OutOfMemoryError, match="is out of memory"):
        while len(held) < 10_000:
            held.append(torch.empty(2**18, device=device))
    held.clear()
    assert torch.ones(2**18, device=device).sum().item() == 2**18


def test_pytorch_without_the_hooks_gets_a_clear_error(monkeypatch):
    monkeypatch.setattr("primlib.interop.torch.device.registration._libraries", [])
    monkeypatch.delattr(torch._C, "_acc")
    with pytest.raises(pl.Unimplemented, match=r"lacks torch\._C\._acc.*install PyTorch 2\.13"):
        register()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_data_loader_may_fork_while_another_thread_draws(device):
    with tensors.device_of(torch.empty(1, device=device))._lock:
        loader = torch.utils.data.DataLoader([5], num_workers=1, multiprocessing_context="fork", timeout=30)
        batches = iter(loader)
    assert next(batches).tolist() == [5]


@pytest.mark.filterwarnings("ignore:to - 1 is out of bounds")
def test_random_integers_in_a_coarse_float_stay_below_their_bound(device):
    with pytest.warns(HostFallback):
        assert torch.randint(1000, (9999,), dtype=torch.bfloat16, device=device).max() < 1000
    host.CALLS.clear()
