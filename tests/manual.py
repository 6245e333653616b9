"""Running a page of the manual as a reader would, in an empty folder that also has the checkout's examples/ and docs/.

A `python` block runs, with the names of the page's earlier ones; if its first line is `# NAME.py`, it is saved as that
instead. An `output` block is what the block before it prints, with `...` for anything. A `text` block is a formula or
a synopsis. An `sh` block runs line by line, on the reference engine unless it names another. Each command must
succeed, and runs as it is written, but for these:

- `primlib bench` and `primlib tune` would take minutes. Unless the output is shown, one case runs, with `SHORT`.
- A Python program in tools/ would take minutes, or need a GPU. It runs until its parser has accepted the arguments.
  So do examples/generate.py and examples/speak.py, which would download a model.
- A shell script in tools/ would install or download. bash checks its syntax, and the `primlib` commands in it run.
- `pip install` would download. The extras that it names must exist.
- `mpiexec` would repeat tests/interop/test_mpi.py, which must run the same script.
"""

import argparse
import contextlib
import io
import itertools
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from primlib import cli

ROOT = Path(__file__).parents[1]
SHORT = {"--mb": "1", "--max-ms-per-prb": "1", "--budget": "0.1", "--max-slowdown": "1e9"}  # no test is timed


def blocks(text):
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run_page(text, name):
    names, found = {"__name__": "__main__"}, blocks(text)
    for (language, code), (following, shown) in zip(found, [*found[1:], ("", "")]):
        assert language in ("python", "sh", "output", "text"), f"this block needs a language:\n{code}"
        assert language != "text" or not re.search(r"^primlib \w+ --", code, re.MULTILINE), f"this can run:\n{code}"
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if language == "python" and (script := re.match(r"# (\w+\.py)\n", code)):
                Path(script[1]).write_text(code)
            elif language == "python":
                exec(compile(code, name, "exec"), names)
            elif language == "sh":
                with mock.patch.dict("os.environ", PRIMLIB_ENGINE="cpu"):
                    for line in code.replace("\\\n", "").splitlines():
                        run_command(line, whole=following == "output")
        if following == "output":
            assert_shows(printed.getvalue(), shown)


def assert_shows(printed, shown):
    printed, shown = ("\n".join(line.rstrip() for line in text.strip().splitlines()) for text in (printed, shown))
    if not re.fullmatch(".*".join(map(re.escape, shown.split("..."))), printed, re.DOTALL):
        pytest.fail(f"the page shows\n{shown}\nbut the block prints\n{printed}")


def run_command(line, whole=False):
    words = shlex.split(line, comments=True)
    if not words:
        return
    after_variables = list(itertools.dropwhile(re.compile(r"[A-Z_]+=").match, words))
    needs_shell = any(re.match(r"\d?[|<>&;]", word) for word in words)
    needs_own_process = words[:2] == ["primlib", "compile"]  # it stores every program that its process has built
    if words[0] == "primlib" and not needs_shell and not needs_own_process:
        run_primlib(words[1:], whole)  # in this process, which saves its imports
    elif " ".join(after_variables).startswith(("tools/", "python -m tools.")):
        run_tool(after_variables)
    elif words[0] == "python" and words[1] in ("examples/generate.py", "examples/speak.py"):
        run_tool(words[1:])
    elif after_variables[:2] == ["pip", "install"]:
        check_extras(line)
    elif words[0] == "mpiexec":
        script = next(word for word in words if word.endswith(".py"))
        assert script in (ROOT / "tests/interop/test_mpi.py").read_text()
    else:
        python = f'PYTHONPATH={shlex.quote(str(ROOT))} {shlex.quote(sys.executable)} "$@"'
        functions = f'python() {{ {python}; }}; primlib() {{ python -m primlib "$@"; }}'
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", f"{functions}; {line}"], capture_output=True, text=True)
        assert done.returncode == 0, f"{line}\n{done.stderr}"
        print(done.stdout, end="")


def run_primlib(arguments, whole):
    if arguments[0] in ("bench", "tune") and not whole:
        pairs = (word.partition("=") for word in arguments[1:])
        rest = [name + equals + SHORT.get(name, value) for name, equals, value in pairs]
        limit = "--max-ms-per-prb" if arguments[0] == "bench" else "--budget"
        arguments = [arguments[0], f"{limit}={SHORT[limit]}", *rest, "--sample=1"]
    assert cli.main(arguments) == 0, arguments


class Accepted(Exception):
    pass


def run_tool(words):
    is_module = words[0] == "python"
    path = ROOT / (words[2].replace(".", "/") + ".py" if is_module else words[0])
    if "bash" in (text := path.read_text()).partition("\n")[0]:
        subprocess.run(["bash", "-n", path], check=True)
        for arguments in re.findall(r'"\$\{primlib\[@\]\}" (\w.*)', text):
            run_primlib(shlex.split(arguments), whole=False)
        return

    def accept(parser, arguments=None):
        parse(parser, arguments)
        raise Accepted

    parse = argparse.ArgumentParser.parse_args
    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", accept),
        mock.patch.object(sys, "argv", words[2 * is_module :]),
        pytest.raises(Accepted),
    ):
        runpy.run_path(str(path), run_name="__main__")


def check_extras(text):
    for extras in re.findall(r"pip install[^`\n]*?\[([\w,]+)\]", text):
        for extra in extras.split(","):
            assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text(), extra
