"""Real servers on loopback, which `make services` installs."""

import json
from contextlib import closing

import pytest
from pyarrow import fs

from tests.processes import forking_command
from tests.services.programs import SERVICES, Relay, Server, free_port


@pytest.fixture(scope="module")
def environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        yield patch


@pytest.fixture(scope="module")
def s3(tmp_path_factory, environment):
    """SeaweedFS, with the bucket `bucket`."""
    weed = SERVICES / "seaweedfs/bin/weed"
    if not weed.exists():
        pytest.skip("needs seaweedfs from conda-forge; see `make services`")
    folder = tmp_path_factory.mktemp("s3")
    login = {"accessKey": "test-key", "secretKey": "test-secret"}
    identity = {
        "name": "test",
        "credentials": [login],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "users.json").write_text(json.dumps({"identities": [identity]}))
    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    command = [
        weed,
        "server",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3",
        "-s3.port.iceberg=0",
    ]
    command += [
        f"-s3.config={folder}/users.json",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=64",
        "-master.telemetry=false",
    ]
    command += [f"-{name}.port={port}" for name, port in ports.items()]
    command += [f"-{name}.port.grpc={free_port()}" for name in ports]
    with closing(Server(command, ports["s3"], folder)), closing(Relay(ports["s3"])) as relay:
        settings = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.port}",
            "AWS_ACCESS_KEY_ID": login["accessKey"],
            "AWS_SECRET_ACCESS_KEY": login["secretKey"],
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "HEADRACE_CACHE": str(folder / "cache"),
        }
        for name, value in settings.items():
            environment.setenv(name, value)
        keys = {
            "access_key": login["accessKey"],
            "secret_key": login["secretKey"],
            "region": "us-east-1",
        }
        relay.files = fs.S3FileSystem(
            **keys, endpoint_override=f"http://127.0.0.1:{ports['s3']}", allow_bucket_creation=True
        )
        relay.files.create_dir("bucket")
        yield relay


@pytest.fixture(scope="module")
def gcs(tmp_path_factory, environment):
    """An emulator, as a stand-in for Cloud Storage, with the bucket `bucket`."""
    port, folder = free_port(), tmp_path_factory.mktemp("gcs")
    command = [
        SERVICES / "gcs/bin/gcp-storage-emulator",
        "start",
        "--host=127.0.0.1",
        f"--port={port}",
    ]
    command += ["--in-memory", "--default-bucket=bucket"]
    with closing(Server(command, port, folder)):
        environment.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
        environment.setenv("HEADRACE_CACHE", str(folder / "cache"))
        files = fs.GcsFileSystem(
            anonymous=True, scheme="http", endpoint_override=f"127.0.0.1:{port}"
        )
        yield files


@pytest.fixture(scope="module")
def quick_command():
    """For `airflow.command`. With the default, each task imports TensorFlow and TFX anew."""
    with forking_command() as command:
        yield command
