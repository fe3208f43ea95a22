"""The Python API documents every argument and result."""

import inspect

import pytest

import headrace

METHODS = inspect.getmembers(headrace.Project, inspect.isfunction)
FUNCTIONS = {name: method for name, method in METHODS if not name.startswith("_")}
FUNCTIONS |= {f"headrace.{name}": getattr(headrace, name) for name in ("load", "init", "inspect")}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_documents_its_arguments_and_result(name):
    text = inspect.getdoc(FUNCTIONS[name])
    arguments = set(inspect.signature(FUNCTIONS[name]).parameters) - {"self"}
    assert {argument for argument in arguments if f"{argument}: " not in text} == set()
    assert "\nReturns:\n" in text or "\nYields:\n" in text


def test_every_exported_name_exists():
    assert [getattr(headrace, name).__name__ for name in headrace.__all__] == headrace.__all__
