"""A stand-in for Vertex's REST API on loopback. A container's command is a local process.

Every process gets an empty cache, as a container has an empty disk.
"""

import graphlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tests.processes import forked
from tests.services.programs import free_port


class Vertex:
    def __init__(self, folder):
        self.folder, self.resources, self.requests = folder, {}, []
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.answer(
                    stand_in.resources.get(unquote(urlsplit(self.path).path).removeprefix("/v1/"))
                )

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                assert "Authorization" not in self.headers
                self.answer(stand_in.create(urlsplit(self.path).path.removeprefix("/v1/"), body))

            def answer(self, content):
                body = json.dumps(content or {"error": {"message": "not found"}}).encode()
                self.send_response(200 if content else 404)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()

    def create(self, path, body):
        self.requests.append((kind := path.rpartition("/")[2], body))
        if kind == "models:upload":
            model = body.get("parentModel") or f"{path.removesuffix(':upload')}/{body['modelId']}"
            for name in (model, f"{model}@{body['model']['versionAliases'][0]}"):
                self.resources[name] = {"name": name}
            response = {
                "@type": "type.googleapis.com/google.cloud.aiplatform.v1.UploadModelResponse"
            }
            return {"name": f"{path}/operations/1", "done": True, "response": response}
        name, state = (
            f"{path}/{len(self.requests)}",
            "PIPELINE_STATE" if kind == "pipelineJobs" else "JOB_STATE",
        )
        job = self.resources[name] = {"name": name, "state": f"{state}_RUNNING"}

        def work():
            try:
                (self.run_pipeline if kind == "pipelineJobs" else self._run_custom_job)(body)
                job["state"] = f"{state}_SUCCEEDED"
            except Exception as error:
                job.update(error={"message": repr(error)[-3000:]}, state=f"{state}_FAILED")

        threading.Thread(target=work, daemon=True).start()
        return job

    def run_pipeline(self, job):
        spec, made = job["pipelineSpec"], {}
        tasks, run = spec["root"]["dag"]["tasks"], Path(tempfile.mkdtemp(dir=self.folder))
        order = graphlib.TopologicalSorter(
            {name: task.get("dependentTasks", []) for name, task in tasks.items()}
        )
        for name in order.static_order():
            inputs, component = (
                tasks[name]["inputs"],
                spec["components"][tasks[name]["componentRef"]["name"]],
            )
            sources = {
                key: given["taskOutputArtifact"]
                for key, given in inputs.get("artifacts", {}).items()
            }
            # Local, because TFX writes this file with TensorFlow, which knows no emulator.
            output_file = run / name / "executor_output.json"
            outputs = {
                key: {
                    "name": f"{run.name}/{name}/{key}",
                    "type": given["artifactType"],
                    "uri": f"{run}/{name}/{key}",
                }
                for key, given in component.get("outputDefinitions", {})
                .get("artifacts", {})
                .items()
            }
            executor_input = {
                "inputs": {
                    "parameterValues": {
                        key: p["runtimeValue"]["constant"]
                        for key, p in inputs["parameters"].items()
                    },
                    "artifacts": {
                        key: {
                            "artifacts": [made[source["producerTask"], source["outputArtifactKey"]]]
                        }
                        for key, source in sources.items()
                    },
                },
                "outputs": {
                    "artifacts": {k: {"artifacts": [a]} for k, a in outputs.items()},
                    "outputFile": str(output_file),
                },
            }
            container = spec["deploymentSpec"]["executors"][component["executorLabel"]]["container"]
            words = [
                json.dumps(executor_input) if w == "{{$}}" else w
                for w in container["command"] + container["args"]
            ]
            self._run(words)
            for key, told in json.loads(output_file.read_text()).get("artifacts", {}).items():
                made[name, key] = outputs[key] | {
                    "metadata": told["artifacts"][0].get("metadata", {})
                }

    def _run_custom_job(self, job):
        pools = job["jobSpec"]["workerPoolSpecs"]
        counts = {
            role: int(pool["replicaCount"])
            for role, pool in zip(("chief", "worker"), pools, strict=False)
        }
        cluster = {
            role: [f"127.0.0.1:{free_port()}" for _ in range(count)]
            for role, count in counts.items()
        }
        container = pools[0]["containerSpec"]
        self._wait(
            [
                self._start(
                    container["command"] + container["args"],
                    TF_CONFIG=json.dumps(
                        {"cluster": cluster, "task": {"type": role, "index": index}}
                    ),
                )
                for role, count in counts.items()
                for index in range(count)
            ]
        )

    def _run(self, words):
        """Runs one step of a pipeline, without importing the frameworks again."""
        assert words[:2] == ["python", "-m"]
        disk = tempfile.mkdtemp(dir=self.folder)
        done = forked(*words[2:], cwd=disk, env={**os.environ, "HEADRACE_CACHE": disk})
        assert done.returncode == 0, (done.stdout + done.stderr)[-2500:]

    def _start(self, words, **environment):
        assert words[0] == "python"
        disk = Path(tempfile.mkdtemp(dir=self.folder))
        environment = {**os.environ, **environment, "HEADRACE_CACHE": str(disk)}
        with (disk / "log").open("wb") as log:
            return subprocess.Popen(
                [sys.executable, *words[1:]], env=environment, cwd=disk, stdout=log, stderr=log
            ), disk

    def _wait(self, started):
        try:
            for process, disk in started:
                assert process.wait(600) == 0, (disk / "log").read_text()[-2500:]
        finally:
            for process, _ in started:
                process.kill()
