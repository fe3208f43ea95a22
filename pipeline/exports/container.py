"""`--to container`: a folder from which `docker build` makes an image that serves one version."""

import io
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from string import Template

import grpc
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tifffile
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from headrace_common.errors import ConfigError
from pipeline.exports.base import Exported, Format
from pipeline.exports.requirements import copy_code, copy_version, pinned_requirements
from pipeline.serving.server.options import TOKEN_VARIABLE
from trainer_module.data import arrays
from trainer_module.data.dataset import Column
from trainer_module.data.tensors import canonical_cells
from trainer_module.estimators import storing
from trainer_module.estimators.failures import EstimatorError
from trainer_module.estimators.signing import TRUSTED_KEYS_VARIABLE, Signature, trusted_keys
from trainer_module.metrics.base import Outputs
from trainer_module.tasks.estimator.settings import SIGNING_KEY_VARIABLE

CODE, MODEL = "code", "model"
_DOCKERFILE = Path(__file__).with_name("Dockerfile.template")
_SYSTEM_PACKAGES = {"lightgbm": "libgomp1", "rasterio": "libexpat1"}
"""What a library's wheel loads from the system, and Python's slim image lacks."""
_ROWS_A_REQUEST = 256
_CHANNEL_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]


class ContainerFormat(Format):
    """Writes a Dockerfile, the version, its pinned requirements and Headrace's code."""

    def write(self, draft: Path) -> None:
        version, self._trusted = self.subject.version, self._signing_key()
        requirements = pinned_requirements(version)
        copy_version(self.subject, draft / MODEL)
        copy_code(draft / CODE)
        heading = "# The list is complete. Install it with: pip install --no-deps -r FILE"
        (draft / "requirements.txt").write_text("\n".join([heading, *requirements, ""]), "utf-8")
        dockerfile = Template(_DOCKERFILE.read_text("utf-8")).substitute(
            name=self.subject.record.name,
            number=version.number,
            python=f"{sys.version_info.major}.{sys.version_info.minor}",
            system_packages=_system_step(requirements),
            trusted_key=_trust_step(self._trusted),
        )
        (draft / "Dockerfile").write_text(dockerfile, "utf-8")
        self.notes += [
            f"requirements.txt takes {line.split()[0]} from a URL, which the build must reach."
            for line in requirements
            if " @ " in line
        ]
        self.notes.append(
            "Build the folder with `docker build`, and give the container "
            f"${TOKEN_VARIABLE}. It listens on port 8501."
        )

    @contextmanager
    def opened(self, draft: Path) -> Iterator[Exported]:
        """Starts the folder's own code on its own copy of the version, with this Python."""
        token = secrets.token_hex(16)
        with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
            environment = os.environ | {
                "PYTHONPATH": _linked(draft / CODE, Path(scratch, CODE)),
                TOKEN_VARIABLE: token,
                # Like the container, it trusts only the Dockerfile's key.
                TRUSTED_KEYS_VARIABLE: self._trusted,
                SIGNING_KEY_VARIABLE: "",
                "XDG_CONFIG_HOME": scratch,
            }
            with (
                _server(draft / MODEL, environment, Path(scratch, "log")) as address,
                grpc.insecure_channel(address, _CHANNEL_OPTIONS) as channel,
            ):
                # The port is announced a moment before it listens.
                grpc.channel_ready_future(channel).result(timeout=120)
                features = self.subject.description.dataset.features()
                yield _Client(channel, token, self.subject.record.name, features)

    def _signing_key(self) -> str:
        """Returns the public key of an estimator's signature, if this account trusts it."""
        if self.subject.description.runtime != "estimator":
            return ""
        folder = self.subject.version.folder
        try:
            key = Signature.read(folder / storing.SIGNATURE_FILE).public_key
            storing.signed_manifest(folder, trusted_keys() & {key})
        except EstimatorError as error:
            raise ConfigError(f"The estimator in {folder} is not exported: {error}") from None
        return key


class _Client(Exported):
    """Calls the server by gRPC, whose tensors keep the outputs' types."""

    def __init__(
        self, channel: grpc.Channel, token: str, name: str, features: Sequence[Column]
    ) -> None:
        self._stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        self._headers = [("authorization", f"Bearer {token}")]
        self._name, self._features = name, features

    def predict(self, rows: pa.RecordBatch) -> Outputs:
        # Images and arrays are large, and may differ in shape.
        size = _ROWS_A_REQUEST if all(column.is_plain for column in self._features) else 1
        parts = [self._answer(rows.slice(start, size)) for start in range(0, len(rows), size)]
        return {name: arrays.joined([part[name] for part in parts]) for name in parts[0]}

    def _answer(self, rows: pa.RecordBatch) -> Outputs:
        request = predict_pb2.PredictRequest(model_spec={"name": self._name})
        cells = canonical_cells(rows, self._features)
        for column in self._features:
            values = cells[column.name]
            if column.type == "array":
                values = arrays.decode(values[0])[None]
            elif column.type == "image" and (column.bands or 0) > 3:
                values = np.array([_as_tiff(arrays.decode(values[0]))], object)
            elif column.type == "datetime":  # They are in UTC.
                values = np.array([text and f"{text}Z" for text in values], object)
            elif column.type == "boolean":
                values = np.array(["" if np.isnan(v) else str(bool(v)) for v in values], object)
            request.inputs[column.name].CopyFrom(tf.make_tensor_proto(values))
        try:
            answer = self._stub.Predict(request, metadata=self._headers)
        except grpc.RpcError as error:
            problem = f"The container's server does not answer the test rows: {error.details()}"
            raise ConfigError(problem) from None
        return {name: tf.make_ndarray(tensor) for name, tensor in answer.outputs.items()}


def _as_tiff(pixels: np.ndarray) -> bytes:
    """Examples hold an image of many bands as an array, and the server takes it as a file."""
    tifffile.imwrite(file := io.BytesIO(), pixels, photometric="minisblack", planarconfig="contig")
    return file.getvalue()


@contextmanager
def _server(model: Path, environment: dict[str, str], log: Path) -> Iterator[str]:
    """Runs `headrace serve` on loopback, and yields the address of its gRPC API."""
    command = [sys.executable, "-B", "-P", "-c", _SERVE_UNTIL_INPUT_ENDS, "serve", str(model)]
    command += ["--port=0", "--grpc-port=0", "--accept-data", "--max-body-mb=1024"]
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment
        ) as server,
    ):
        while not (found := re.search(r"gRPC at (\S+)\n", log.read_text(errors="replace"))):
            if server.poll() is not None:
                said = log.read_text(errors="replace").strip()
                raise ConfigError(f"The container's server does not start:\n{said}")
            time.sleep(0.05)
        yield found[1]


# The pipe closes when the block is left, and also if this process is killed.
_SERVE_UNTIL_INPUT_ENDS = """
import os, threading
from pipeline.cli.main import main
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
main()
"""


def _linked(folder: Path, link: Path) -> str:
    """Returns another name for the folder, because $PYTHONPATH cannot hold one with a colon."""
    link.symlink_to(folder.absolute())
    return str(link)


def _system_step(requirements: Sequence[str]) -> str:
    names = {re.split("[= ]", line)[0] for line in requirements}
    if not (packages := " ".join(own for name, own in _SYSTEM_PACKAGES.items() if name in names)):
        return ""
    install = f"apt-get install -y --no-install-recommends {packages}"
    return f"RUN apt-get update && {install} \\\n    && rm -rf /var/lib/apt/lists/*\n"


def _trust_step(key: str) -> str:
    comment = "# The public key that signed the estimator. It is no secret."
    return f"{comment}\nENV {TRUSTED_KEYS_VARIABLE}={key}\n" if key else ""
