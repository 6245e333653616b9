"""A window that is taken a row at a time has the same taps as the whole one."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from primlib.cl.cores.stencil import window_rows
from primlib.cl.cores.stencil.taps import taps_of_input, taps_of_output
from primlib.cl.index import Index
from primlib.primitives.window import Axis

small = st.integers(1, 4)
axis = st.builds(Axis, st.integers(1, 14), small, small, small, st.integers(0, 3), st.integers(0, 3))
axes_and_place = st.lists(
    st.tuples(axis.filter(lambda axis: axis.output > 0), st.integers(0, 13)), min_size=2, max_size=3
)


def numbers(taps, rows, axes):
    """Each tap of each row that lies in the window, as integers."""
    found = []
    for row, tap in itertools.product(range(rows), list(taps)):
        steps, other_end = ([index.substitute(window_row=row).constant for index in part] for part in tap)
        if all(step < axis.kernel for step, axis in zip(steps, axes)):
            found.append((steps, other_end))
    return found


@given(axes_and_place)
def test_the_rows_hold_each_tap_once_and_in_order(pairs):
    axes = [axis for axis, _ in pairs]
    output = [Index(place % axis.output) for axis, place in pairs]
    by_rows = numbers(window_rows.row_taps_of_output(axes, output), window_rows.rows_of_output(axes), axes)
    assert by_rows == numbers(taps_of_output(axes, output), 1, axes)

    position = [Index(place % axis.input) for axis, place in pairs]
    by_rows = numbers(window_rows.row_taps_of_input(axes, position), window_rows.rows_of_input(axes), axes)
    assert by_rows == numbers(taps_of_input(axes, position), 1, axes)
