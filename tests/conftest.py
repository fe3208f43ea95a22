import gc
import os

import pytest

from tests.support import Project, customers

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # MLflow reads it as it is imported.


def pytest_collection_finish():
    """Spares the garbage collector the frameworks' objects, which cost a tenth of a pipeline."""
    gc.freeze()


@pytest.fixture(autouse=True)
def no_cluster_in_the_environment(monkeypatch):
    for name in ("TF_CONFIG", "TPU_NAME", "TPU_CONFIG", "KUBE_GOOGLE_CLOUD_TPU_ENDPOINTS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True, scope="session")
def signing_key():
    """Keeps the tests from making a key in the home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEADRACE_SIGNING_KEY", "a key that only the tests sign with")
        yield


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, customers())
