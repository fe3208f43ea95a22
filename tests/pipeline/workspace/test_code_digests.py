import re
import sys
from importlib import metadata

from pipeline.workspace import code_digests
from tests.support import REPOSITORY


def test_the_quick_search_finds_every_import_of_headrace_s_own():
    files = [
        file
        for name in ("headrace_common", "pipeline", "trainer_module")
        for file in (REPOSITORY / name).rglob("*.py")
    ]
    quick = {file: set(code_digests._own_imports(file)) for file in files}  # noqa: SLF001
    assert quick == {file: set(code_digests._imported_files(file, None)) for file in files}  # noqa: SLF001
    assert (
        REPOSITORY / "pipeline/evaluation/gate/rules.py"
        in quick[REPOSITORY / "pipeline/components/evaluator.py"]
    )


def test_a_stage_s_key_has_every_library_that_it_imports():
    found = code_digests.own_code(str(REPOSITORY / "pipeline/components/transform.py"))
    assert {"tensorflow", "tensorflow_transform", "apache_beam", "pyarrow", "numpy"} <= set(found)
    assert found["pyarrow"] == metadata.version("pyarrow")


def test_no_installed_library_is_missed_because_its_module_has_another_name():
    source = "".join(
        file.read_text()
        for name in ("headrace_common", "pipeline", "trainer_module")
        for file in (REPOSITORY / name).rglob("*.py")
    )
    modules = set(re.findall(r"^ *(?:import|from) (\w+)", source, re.MULTILINE))
    installed = modules & set(metadata.packages_distributions()) - set(sys.stdlib_module_names)
    names = {code_digests._DISTRIBUTIONS.get(module, module) for module in installed}  # noqa: SLF001
    names -= {"headrace_common", "pipeline", "trainer_module"}
    assert [name for name in names if not code_digests._version(name)] == []  # noqa: SLF001
