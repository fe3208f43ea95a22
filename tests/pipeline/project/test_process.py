import signal
import subprocess
import sys

import pytest


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


def test_leaving_keeps_the_exit_code_and_lets_libraries_delete_their_files(tmp_path):
    code = """
import sys, tempfile
from pipeline.project.process import leave
held = tempfile.TemporaryDirectory(dir=sys.argv[1])
print(held.name)
leave(3)
"""
    done = python(code, tmp_path)
    assert (done.returncode, done.stdout.startswith(str(tmp_path))) == (3, True)
    assert not list(tmp_path.iterdir())


def test_a_crash_in_native_code_leaves_its_stack_in_the_log(tmp_path):
    code = """
import ctypes, pathlib, resource, sys
from pipeline.project.process import Log
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
Log().move_to(pathlib.Path(sys.argv[1]))
ctypes.string_at(0)
"""
    assert python(code, log := tmp_path / "run.log").returncode == -signal.SIGSEGV
    assert "in string_at" in log.read_text()


@pytest.mark.slow
def test_leaving_does_not_wait_for_idle_workers():
    code = """
from joblib import Parallel, delayed
from pipeline.project.process import leave
leave(sum(Parallel(n_jobs=2)(delayed(abs)(n) for n in (1, 2))))
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_an_endless_query_and_leaves_no_temporary_folder(number, tmp_path):
    code = """
import pathlib, sqlite3, sys, tempfile
from pipeline.project.process import take_over
take_over(on_signal=lambda: print("stopped", flush=True))
with tempfile.TemporaryDirectory(dir=sys.argv[1]) as scratch:
    pathlib.Path(scratch, "copy.csv").write_text("rows")
    database = sqlite3.connect(":memory:")
    database.create_function("announce", 0, lambda: print("running", flush=True) or 1)
    count = "with recursive n(i) as (select announce() union all select i + 1 from n)"
    database.execute(f"{count} select count(*) from n")
"""
    command = [sys.executable, "-c", code, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "running\n"
            process.send_signal(number)
            assert process.communicate(timeout=60)[0] == "stopped\n"
        finally:
            process.kill()
    assert (process.returncode, list(tmp_path.iterdir())) == (128 + number, [])


def test_a_signal_ends_a_process_that_is_printing():
    code = """
import os, signal, threading
from pipeline.project.process import take_over
console = threading.RLock()
take_over(on_signal=console.acquire)
with console:  # The shell's signal arrives while this thread is in C.
    os.system(f"kill {os.getpid()}; sleep 0.2")
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 143


def test_a_spared_library_loads_on_first_use_and_is_itself_afterwards():
    code = """
import sys
from pipeline.components.light_imports import light_imports
with light_imports():
    from scipy import stats
    from nltk.stem import porter
    from IPython.display import HTML
spared = "scipy.stats", "nltk", "sklearn", "IPython"
print([name for name in sys.modules if name.startswith(spared)])
print(stats.norm.cdf(0), porter.PorterStemmer().stem("running"), HTML("<hr>").data)
import scipy.stats, sklearn
print(scipy.stats.norm is stats.norm)
"""
    done = python(code)
    assert done.stdout.splitlines() == ["[]", "0.5 run <hr>", "True"], done.stderr
