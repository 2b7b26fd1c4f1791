"""What is foretold of an exception, against what then becomes of it in a real interpreter."""

import os
import pathlib
import subprocess
import sys
import textwrap

import pytest

import trainshed

PRELUDE = """
import atexit, contextlib, multiprocessing, sys
from trainshed.runtime import fates

def fail(): raise ValueError("bad")

def look():
    error, frame = sys.exc_info()[1], sys._getframe()
    print(all(fates.find_fatal(error, frame, with_locals=b) for b in (False, True)), flush=True)

class Stop(Exception): pass

def tidy():
    try:
        fail()
    finally:
        look()

class Closing:
    def __enter__(self): pass
    def __exit__(self, *_):
        look()
        return False

class Forgiving:
    def __enter__(self): pass
    def __exit__(self, kind, *_):
        look()
        return kind is ValueError

class Quiet:
    def __enter__(self): pass
    def __exit__(self, *_): return True

@contextlib.contextmanager
def closing():
    try:
        yield
    finally:
        look()

@contextlib.contextmanager
def lenient(kind=None):
    try:
        yield
    except ValueError:
        pass
"""

FATAL = {
    "finally": "tidy()",
    "raise": "try: fail()\nexcept Exception:\n  look()\n  raise",
    "exit": "try: fail()\nexcept Exception:\n  look()\n  sys.exit(3)",
    "wrapped": "try: fail()\nexcept ValueError as e:\n  look()\n  raise OSError() from e",
    "with": "with Closing():\n  fail()",
    "with-on-one-line": "with Closing(): fail()",
    "generator": "with closing():\n  fail()",
    "stack": "with contextlib.ExitStack() as s:\n  s.callback(look)\n  fail()",
    "other-handler": "try: tidy()\nexcept (KeyError, OSError): pass",
    "other-suppressed": "with contextlib.suppress(KeyError):\n  tidy()",
    "handler-above-raises": "try: tidy()\nexcept BaseException:\n  print(end='')\n  raise",
    "past-the-retry": """
        for _ in range(2):
            try: fail()
            except ValueError as e:
                if "memory" in str(e): continue
                look()
                raise
    """,
    "other-branch": """
        try: fail()
        except ValueError as e:
            if "memory" in str(e): pass
            else:
                look()
                raise
    """,
    "clean-up-handles-its-own": """
        try: fail()
        finally:
            try: open("/no/such/file")
            except OSError:
                look()
    """,
    "raised-by-name": """
        try:
            try: fail()
            except ValueError as e:
                look()
                raise e
        except KeyboardInterrupt: pass
    """,
    "replaced": """
        try:
            try: fail()
            except ValueError:
                look()
                raise Stop("bad")
        except KeyboardInterrupt: pass
    """,
    "local-manager": "def f(m):\n  with m:\n    fail()\nf(closing())",
    "exit-call": "try: sys.exit(2)\nfinally:\n  look()",
    "child": """
        child = multiprocessing.get_context("fork").Process(target=tidy)
        child.start(), child.join(), sys.exit(child.exitcode)
    """,
}
RECOVERED = {
    "handled": "try: fail()\nexcept ValueError:\n  look()",
    "retry": """
        for n in range(2):
            try: n or fail()
            except ValueError:
                look()
                if n < 1: continue
                raise
    """,
    "fallback": """
        try: tidy()
        except ValueError as e:
            if "bad" not in str(e): raise
    """,
    "caught-above": "def f(): tidy()\ntry: f()\nexcept Exception: pass",
    "caught-by-a-local": "def f(kind):\n  try: tidy()\n  except kind: pass\nf(ValueError)",
    "caught-as-another": """
        try:
            try: tidy()
            except ValueError: raise KeyError()
        except KeyError: pass
    """,
    "finally-returns": "def f():\n  try: fail()\n  finally:\n    look()\n    return\nf()",
    "exit-with-0": "try: fail()\nexcept Exception:\n  look()\n  sys.exit(0)",
    "suppressed": "with contextlib.suppress(ValueError):\n  tidy()",
    "exit-suppresses": "with Forgiving():\n  fail()",
    "exit-above-suppresses": "with Quiet():\n  tidy()",
    "generator-above-suppresses": "with lenient():\n  tidy()",
    "retrying-library": "def f(attempt):\n  with attempt:\n    tidy()\nf(Quiet())",
    "exit-with-a-variable": "n = 0\ntry: fail()\nexcept Exception:\n  look()\n  sys.exit(n)",
    "bare-exit": "try: fail()\nexcept Exception:\n  look()\n  raise SystemExit",
    "class-raised": """
        try:
            try: fail()
            except ValueError:
                look()
                raise Stop
        except Stop: pass
    """,
    "replaced-and-caught": """
        try:
            try: fail()
            except ValueError as e: raise Stop() from e
            finally: look()
        except Stop: pass
    """,
    "earlier-item": "with contextlib.suppress(ValueError), Closing():\n  fail()",
    "earlier-than-a-generator": "with lenient(), closing():\n  fail()",
    "entered": "with contextlib.ExitStack() as s:\n  s.enter_context(lenient())\n  tidy()",
    "chosen": "with Quiet() if sys.argv else Closing():\n  tidy()",
    "returned": "def guard(): return lenient()\nwith guard():\n  tidy()",
    "method": """
        class Trainer:
            guard = lenient
            def step(self):
                with self.guard(): tidy()
        Trainer().step()
    """,
    "local": "def f(m):\n  with m:\n    tidy()\nf(contextlib.suppress(ValueError))",
    "decorator": "lenient()(tidy)()",
    "finalizer": "class C:\n  def __del__(self): tidy()\nC()",
    "exit-hook": "atexit.register(tidy)",
}


def run(*arguments):
    env = os.environ | {"PYTHONPATH": str(pathlib.Path(trainshed.__file__).parents[1])}
    command = [sys.executable, "-S", *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", FATAL | RECOVERED)
def test_the_source_tells_whether_an_exception_ends_the_program(tmp_path, name):
    program = tmp_path / "program.py"
    program.write_text(PRELUDE + textwrap.dedent((FATAL | RECOVERED)[name]))
    ended = run(program)
    assert (ended.stdout, bool(ended.returncode)) == (f"{name in FATAL}\n", name in FATAL), ended


def test_without_its_source_a_program_is_taken_to_recover():
    assert run("-c", PRELUDE + "tidy()").stdout == "False\n"
