"""Signals, forks and exits that come in the middle of primlib's work. Each case has a process of its own."""

import pytest

from tests.processes import DOUBLED, python, start

ADDER = """
    import signal, threading
    def adder(engine):
        g = pl.graph.Graph()
        g.output("y", g.input("x", (2,)) + np.float32([1, 2]))
        return g.compile(engine)
"""


def test_ctrl_c_during_a_compile_spoils_neither_the_build_nor_the_link(pocl, tmp_path):
    """A terminal signals the whole process group, and so the linker too. The group here is the child's own."""
    code = """
        import signal, threading
        from primlib.cl.driver import opencl, pocl
        os.setsid()
        signal.signal(signal.SIGINT, lambda *_: None)
        engine, done, real = pl.Engine("opencl-cpu"), threading.Event(), opencl.cl.Program

        def press():
            while not done.wait(0.002):
                os.killpg(os.getpid(), signal.SIGINT)

        def build_after_a_spoilt_one(self, options, real=real.build, spoilt=[]):
            if not spoilt:  # LLVM's window is too short to hit at will
                spoilt.append(True)
                return real(self, f"{options} -Dkernel=nothing")
            real(self, options)
            threading.Thread(target=press, daemon=True).start()
            return self

        real.build = build_after_a_spoilt_one
        pocl.INTERRUPTED = "nothing"
        result = doubled(engine)
        done.set()
        print(result, engine.backend.compiler._trims_prelude)
    """
    process = start(code, PRIMLIB_CACHE_DIR=tmp_path, POCL_CACHE_DIR=None)
    printed, errors = process.communicate(timeout=120)
    assert (process.returncode, printed.strip()) == (0, f"{DOUBLED} True"), errors


def test_a_program_compiles_after_the_main_thread_has_ended():
    code = """
    def serve():
        threading.main_thread().join()
        print(adder(pl.Engine("cpu")).run({"x": [1, 1]})["y"])
    threading.Thread(target=serve).start()
    """
    assert python(ADDER + code) == "[2. 3.]"


def test_a_program_runs_where_no_thread_can_start(tmp_path):
    code = """
    from primlib.runtime import arraycache
    arraycache.CHUNK, data = 3, np.arange(50, dtype="u1")
    expected = arraycache.hash_of([data])
    def refuse(thread):
        raise RuntimeError("can't start new thread")
    threading.Thread.start = refuse
    program = adder(pl.Engine("opencl-cpu"))
    print([program.run({"x": [1, 1]})["y"].tolist() for _ in range(4)][-1], arraycache.hash_of([data]) == expected)
    """
    assert python(ADDER + code) == "[2.0, 3.0] True"


@pytest.mark.parametrize(("kind", "outcome"), [("cpu", "[2. 3.]"), ("opencl-cpu", "DeviceError")])
def test_a_child_forked_while_a_thread_runs_a_program_does_not_hang(kind, outcome):
    code = f"""
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    program, is_running, may_end = adder(pl.Engine({kind!r})), threading.Event(), threading.Event()
    def stall(steps):
        is_running.set()
        may_end.wait()
        return steps
    program.set("x", [0, 0])
    threading.Thread(target=program.execute, kwargs={{"progress": stall}}).start()
    is_running.wait()
    if not os.fork():
        signal.alarm(20)
        try:
            print(program.run({{"x": [1, 1]}})["y"], flush=True)
        except pl.DeviceError:
            print("DeviceError", flush=True)
        os._exit(0)
    may_end.set()
    os.wait()
    """
    assert python(ADDER + code) == outcome
