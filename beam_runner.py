"""`python beam_runner.py CONFIG` runs the pipeline locally on Beam, as `headrace run` does."""

from pipeline.cli.run import run

if __name__ == "__main__":
    run()
