import primlib as pl
from tools import large


def test_a_repeated_problem_is_checked_to_its_end(cpu_family, monkeypatch, capsys):
    monkeypatch.setattr(large, "CHUNK", 2**14)
    arguments = ["--engine=opencl-cpu", "--bits=16", "--impl=ref", "eltwise"]
    assert large.main(arguments) == 0

    def spoil_the_last_byte(primitive, stream, **memories):
        execute(primitive, stream, **memories)
        if primitive.impl_name.startswith("cl:"):
            memories["dst"].view(pl.MemoryDesc((1,), "s8"), memories["dst"].desc.nbytes - 1).write([-1])

    execute = pl.Primitive.execute
    monkeypatch.setattr(pl.Primitive, "execute", spoil_the_last_byte)
    assert large.main(arguments) == 1
    assert "dst is wrong" in capsys.readouterr().out
