"""ML Metadata on a real MariaDB."""

import shutil
import subprocess
from contextlib import closing, contextmanager

import pytest

from headrace_common.errors import ConfigError, HeadraceError
from pipeline.workspace.config.deployment import PASSWORD_VARIABLE
from pipeline.workspace.metadata.runs import all_runs
from pipeline.workspace.metadata.store import Store
from pipeline.workspace.records.root import Root
from tests.services.programs import Server, free_port
from tests.serving import certificate_in
from tests.support import Project, customers

pytestmark = pytest.mark.slow


@contextmanager
def mariadb(folder, *options):
    port, common = free_port(), ["--no-defaults", f"--datadir={folder}/data", "--user=root"]
    subprocess.run(["mariadb-install-db", *common], check=True, capture_output=True)
    grant = "grant all on *.* to ml@'127.0.0.1' identified by 's3cret';"
    (folder / "start.sql").write_text(grant)
    command = [shutil.which("mariadbd") or "/usr/sbin/mariadbd", *common, *options]
    command += [f"--port={port}", "--bind-address=127.0.0.1", "--skip-name-resolve"]
    command += [f"--init-file={folder}/start.sql", "--socket=own.sock"]
    with closing(Server(command, port, folder)):
        yield f"mysql://ml@127.0.0.1:{port}/lineage"


def store_at(folder, url):
    return Store(Root.of(Project(folder, customers(), metadata=url).check().config))


@pytest.fixture(autouse=True)
def password(monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, "s3cret")


def test_a_run_is_recorded_over_tls(tmp_path, monkeypatch):
    certificate, key = certificate_in(tmp_path)
    tls = [f"--ssl-cert={certificate}", f"--ssl-key={key}", "--require-secure-transport=ON"]
    with mariadb(tmp_path, *tls) as url:
        url = f"{url}?ssl_ca={certificate}"
        project = Project(tmp_path, customers(), metadata=url)
        assert project.run().verdict == "pushed"
        assert [run.status for run in all_runs(project.last_root)] == ["pushed"]
        (tmp_path / "other").mkdir()
        with pytest.raises(ConfigError, match="must have signed"):
            store_at(
                tmp_path, url.replace(str(certificate), str(certificate_in(tmp_path / "other")[0]))
            )
        monkeypatch.setenv(PASSWORD_VARIABLE, "wrong")
        with pytest.raises(ConfigError, match="mysql_native_password"):
            store_at(tmp_path, url)
    with pytest.raises(HeadraceError, match="Cannot reach the metadata") as outage:
        store_at(tmp_path, url)
    assert outage.value.exit_code == 1


def test_a_server_without_tls_is_refused_if_tls_was_asked_for(tmp_path):
    certificate, _ = certificate_in(tmp_path)
    with mariadb(tmp_path, "--skip-ssl") as url:
        for name in ("lineage", "ml-lineage", "ml-lineage"):
            assert store_at(tmp_path, url.replace("lineage", name)).run_ids() == []
        with pytest.raises(ConfigError, match="over TLS"):
            store_at(tmp_path, f"{url}?ssl_ca={certificate}")
