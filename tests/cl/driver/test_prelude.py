import pytest
from numpy.testing import assert_array_equal

import primlib as pl
from primlib.cl.driver import prelude
from tests.cl.handwritten import VALUES, copy_op, execute, install, plan
from tests.processes import python


def test_only_the_named_functions_are_declared(pocl):
    text = prelude.with_prelude("x = convert_float4(y);")
    assert "convert_float4(uchar4)" in text and "convert_float8(" not in text and "vstore_half" not in text
    assert text.endswith("#line 1\nx = convert_float4(y);")
    assert prelude.with_prelude("#define CONVERT(n) convert_float ## n") is None


def test_a_prelude_that_does_not_build_costs_only_time(pocl, monkeypatch):
    monkeypatch.setattr(prelude, "_pieces", lambda: [(None, "not C")])
    monkeypatch.setattr(pocl.backend.compiler, "_trims_prelude", True)
    monkeypatch.setattr(pocl.backend.compiler._disk, "load", lambda key: None)  # an earlier run has left the binary
    install(monkeypatch, only=[plan("dst[i] = fmax(src[i], 3.0f);")])
    assert_array_equal(execute(pl.Primitive(pl.PrimitiveDesc(pocl, copy_op()))), VALUES.clip(3))
    assert not pocl.backend.compiler._trims_prelude


def test_an_error_names_the_line_of_the_source(pocl, monkeypatch):
    install(monkeypatch, only=[plan("dst[i] = unheard_of;")])
    broken = pl.Primitive(pl.PrimitiveDesc(pocl, copy_op()))
    line = broken.source[: broken.source.index("unheard_of")].count("\n") + 1
    with pytest.raises(pl.DeviceError, match=rf":{line}:\d+: .*unheard_of"):
        execute(broken)


def test_the_machine_code_is_that_of_the_full_prelude(pocl, tmp_path):
    code = """
        from pathlib import Path
        from primlib.cl.driver import prelude
        from tests.cl.handwritten import copy_op, execute, plan
        if os.environ["FULL"]:
            prelude._pieces = list
        pd = pl.PrimitiveDesc(pl.Engine("opencl-cpu"), copy_op())
        pd.chosen_plan = plan("dst[i] = exp(src[i]) + convert_uchar_sat_rte(vload2(0, src).y) + abs((short)i);")
        execute(pl.Primitive(pd))
        [library] = Path(os.environ["POCL_CACHE_DIR"]).rglob("handwritten.so")
        print(library.parents[2].name, library.read_bytes().hex())
    """
    (short_key, short), (full_key, full) = (
        python(code, FULL=full, POCL_CACHE_DIR=tmp_path / f"cache{full}", XDG_CACHE_HOME=tmp_path).split()
        for full in ("", "1")
    )
    assert short_key != full_key and short == full
