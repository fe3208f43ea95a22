import platform
import runpy

import pytest

from tests.support import REPOSITORY


@pytest.mark.parametrize(
    ("glibc", "needed"), [("2.34", True), ("2.38", True), ("2.39", False), ("2.41", False)]
)
def test_wheels_are_adapted_only_where_glibc_is_too_old_for_them(monkeypatch, glibc, needed):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", glibc))
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    assert (
        runpy.run_path(str(REPOSITORY / "tools" / "old_glibc_wheels.py"))["host_needs_them"]()
        is needed
    )
