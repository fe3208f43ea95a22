"""Where users' tasks import `Step` from."""

from trainer_module.step import Losses, Step

__all__ = ["Losses", "Step"]
