from primlib.cl.cores.gemm_cpu.axes import ContiguousRun, find_run, loops
from primlib.cl.index import unravel, var


def test_an_axis_splits_where_its_offsets_stop_being_linear():
    row, column, channel = unravel(var("k"), [3, 3, 20])
    offset = row * 200 + column * 20 + channel
    assert loops([offset], "k", 180) == ((60, 1), (3, 200))
    assert loops([offset, column], "k", 180) == ((20, 1), (3, 20), (3, 200))


def test_blocks_that_do_not_divide_an_axis_leave_it_partly_covered():
    offset = var("k") // 8 * 100 + var("k") % 8
    assert loops([offset], "k", 20) == ((4, 1),)


def test_a_run_ends_with_its_image():
    image, pixel = unravel(var("m"), [4, 49])
    assert find_run(image * 500 + pixel, "m", 196, 8) == ContiguousRun(8, 49)
    assert find_run(image * 500 + pixel * 2, "m", 196, 8) is None


def test_only_vectors_that_may_start_inside_a_block_need_a_test():
    offset = var("k") // 8 * 100 + var("k") % 8
    assert not find_run(offset, "k", 64, 8).may_cross
    assert find_run(offset, "k", 64, 8, is_aligned=False).may_cross
