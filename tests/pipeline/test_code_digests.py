from pipeline import code_digests
from tests.support import REPOSITORY


def test_the_quick_search_finds_every_import_of_headrace_s_own():
    files = [
        file
        for name in ("pipeline", "trainer_module")
        for file in (REPOSITORY / name).rglob("*.py")
    ]
    quick = {file: set(code_digests._own_imports(file)) for file in files}  # noqa: SLF001
    assert quick == {file: set(code_digests._imported_files(file, None)) for file in files}  # noqa: SLF001
    assert (
        REPOSITORY / "pipeline/gate/rules.py"
        in quick[REPOSITORY / "pipeline/components/evaluator.py"]
    )
