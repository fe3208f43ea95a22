import subprocess
import sys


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


def test_a_spared_library_loads_on_first_use_and_is_itself_afterwards():
    code = """
import sys
from pipeline.runners.light_imports import light_imports
with light_imports():
    from scipy import stats
    from nltk.stem import porter
print([name for name in sys.modules if name.startswith(("scipy.stats", "nltk", "sklearn"))])
print(stats.norm.cdf(0), porter.PorterStemmer().stem("running"))
import scipy.stats, sklearn
print(scipy.stats.norm is stats.norm)
"""
    done = python(code)
    assert done.stdout.splitlines() == ["[]", "0.5 run", "True"], done.stderr
