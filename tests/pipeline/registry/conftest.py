import tarfile

import pytest

from pipeline.registry.versions import Registry
from tests.support import REPOSITORY, Project


@pytest.fixture
def released(tmp_path):
    """A project that Headrace 0.1.0 pushed version 1 of, in another folder."""
    project = Project(tmp_path)
    with tarfile.open(REPOSITORY / "tests/stored/format_1.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # New in Python 3.11.4.
        archive.extractall(tmp_path)
    project.registry = Registry(project.registry.folder, project.root)
    return project
