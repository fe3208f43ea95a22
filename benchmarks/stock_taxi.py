"""Runs the taxi pipeline that ships in the `tfx` package, and prints each stage's seconds."""

import json
import sys
from pathlib import Path

from ml_metadata import MetadataStore
from tfx.examples.chicago_taxi_pipeline import taxi_pipeline_native_keras as example
from tfx.orchestration.local.local_dag_runner import LocalDagRunner


def main(data: str, root: str, workers: str) -> None:
    # Named runners, because the default ones first try to download Prism.
    options = ["--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner"]
    if int(workers) > 1:
        options += ["--direct_running_mode=multi_processing", f"--direct_num_workers={workers}"]
    module = Path(example.__file__).with_name("taxi_utils_native_keras.py")
    # The example has no public way to be given other paths.
    pipeline = example._create_pipeline(  # noqa: SLF001
        "taxi", root, data, str(module), f"{root}/serving", f"{root}/metadata.db", options
    )
    LocalDagRunner().run(pipeline)
    store = MetadataStore(pipeline.metadata_connection_config)
    names = {
        kind.id: kind.name.rpartition(".")[2].removeprefix("Csv")
        for kind in store.get_execution_types()
    }
    stages = [
        {
            "name": names[e.type_id],
            "seconds": (e.last_update_time_since_epoch - e.create_time_since_epoch) / 1000,
        }
        for e in store.get_executions()
    ]
    print(json.dumps({"stages": stages}))


if __name__ == "__main__":
    main(*sys.argv[1:])
