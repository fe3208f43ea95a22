"""The entry point."""

import click

from pipeline.cli import data, deploy, history, init, predict, releases, run, train


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="headrace")
def main() -> None:
    """From raw data to a gated, served model, on TFX."""


for command in (
    init.init,
    data.inspect,
    data.schema,
    run.check,
    run.run,
    train.train,
    train.evaluate,
    predict.predict,
    predict.serve,
    history.runs,
    history.versions,
    history.lineage,
    history.report,
    releases.promote,
    releases.rollback,
    releases.gc,
    deploy.compile_config,
    deploy.stage,
):
    main.add_command(command)

if __name__ == "__main__":
    main()
