"""Starts a training from its own last checkpoint, from another's, or from given weights."""

from pathlib import Path

from headrace_common.errors import ConfigError, SettingError, listing
from headrace_common.progress import watcher
from trainer_module.training.checkpoints import Checkpoint, Checkpoints, State, TornCheckpointError
from trainer_module.training.job import Job
from trainer_module.training.loop import Loop
from trainer_module.training.network import Network
from trainer_module.training.weights import load_matching


def start(job: Job, folder: Path, network: Network, loop: Loop) -> bool:
    """Puts the network and the loop at their starting point. Returns whether this is a resume."""
    if own := Checkpoints(folder).latest_whole():
        network.restore(own)
        loop.restore(own)
        watcher().noted(f"Resumed from step {own.state.step:,}.")
    elif job.carry_on_from:
        _carry_on(job.carry_on_from, network, loop)
    elif job.initial_weights:
        fine_tune(job.initial_weights, network)
    return own is not None


def _carry_on(other: Path, network: Network, loop: Loop) -> None:
    if (last := Checkpoints(other).latest_whole()) is None:
        raise ConfigError(f"--resume: {other} has no whole checkpoint.")
    match = load_matching(network.weights, network.layout, last.group("model"), last.layout)
    if match.skipped:
        raise ConfigError(
            f"--resume: the weights in {other} do not fit this model: {listing(match.skipped)}. "
            "Leave out --resume to start afresh, or load those that fit with train.init_from."
        )
    network.restart_average()
    kept = network.restore_optimizer(last, with_moments=not match.rearranged)
    # Scores from before the change say nothing about which weights are best after it.
    state = State(step=last.state.step, hooks=last.state.hooks)
    loop.restore(Checkpoint(state, last.layout, last.arrays))
    optimizer = "its optimizer state" if kept else "a new optimizer state"
    watcher().noted(f"Carried on from step {state.step:,} of {other}, with {optimizer}.")


def fine_tune(source: Path, network: Network) -> None:
    """Loads the weights that fit from the checkpoint in `source`, and reports the others."""
    try:
        origin = Checkpoint.load(source)
    except TornCheckpointError as error:
        raise SettingError("train.init_from", f"{error}.") from error
    match = load_matching(network.weights, network.layout, origin.scored_weights, origin.layout)
    if not (match.loaded or match.rearranged):
        problem = f"no weight fits this model by name and shape: {listing(match.skipped)}."
        raise SettingError("train.init_from", problem)
    network.restart_average()
    count = len(match.loaded) + len(match.rearranged)
    watcher().noted(f"Loaded {count} of {len(network.weights)} weights from {source}.")
    for heading, names in (("Matched by name", match.rearranged), ("Skipped", match.skipped)):
        if names:
            watcher().noted(f"{heading}: {', '.join(names)}.")
