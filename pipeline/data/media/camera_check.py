"""Finds a dark, blurred or miscoloured camera, by comparing images with the training data.

Frames of one drive and photos of one class resemble each other, so they differ from the training
data as a whole by more than chance. Each rule therefore asks for a large change in most images.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from headrace_common import damage
from headrace_common.base_models import Record
from pipeline.data.media.image_measures import BRIGHTNESS, COLOURS, SHARPNESS

WINDOW, FEWEST_IMAGES = 100, 20
"""How many consecutive images are judged together, at most and at least."""
KINDS = ("dark", "bright", "blurred", "swapped", "colour")

_DECILES = np.linspace(0.1, 0.9, 9)
_MEDIAN = 4
_FEWEST_OF_A_GROUP, _MOST_GROUPS = 8, 100
_DARKER, _LESS_SHARP, _OTHER_COLOUR = 0.7, 0.77, 0.15
_LEAST_SWAP, _BGR = 0.02, (2, 1, 0)


class Fault(NamedTuple):
    kind: str
    problem: str
    """What is wrong, worded to follow "The images"."""
    measure: int
    """The index of the measure that has moved."""
    direction: int
    """1 if that measure has risen, and -1 if it has fallen."""


class CameraReference(Record):
    """A summary of the training images' measures. It has no value of any one image."""

    side: int
    """The shorter side to which images are shrunk before they are measured."""
    names: list[str]
    deciles: list[list[list[float]]]
    """Each measure's deciles: in all images, and then in each group, such as a class or a drive."""

    @classmethod
    def of(
        cls, measures: np.ndarray, names: list[str], side: int, groups: Iterable[np.ndarray] = ()
    ) -> Self | None:
        """Returns None for too few images. Each of `groups` has a key for every image.

        Each stretch of consecutive images is a group too, such as a drive's way through a tunnel.
        """
        if len(measures) < FEWEST_IMAGES:
            return None
        groups = [*groups, np.arange(len(measures)) * (len(measures) // WINDOW) // len(measures)]
        parts = [measures[keys == key] for keys in groups for key in np.unique(keys)]
        parts = [part for part in parts if _FEWEST_OF_A_GROUP <= len(part) < len(measures)]
        parts = [measures, *sorted(parts, key=len, reverse=True)[:_MOST_GROUPS]]
        deciles = [[[float(f"{v:.4g}") for v in own] for own in _deciles(part)] for part in parts]
        return cls(side=side, names=names, deciles=deciles)

    @classmethod
    def at(cls, path: Path) -> Self | None:
        """Returns None if there is none, as in a version that an earlier release stored."""
        return damage.read_record(cls, path)


class CameraCheck:
    """Judges a stream of images, by the latest `WINDOW` of them.

    Attributes:
        current: The faults of the latest images, by kind.
        found: Each kind's first fault, with the range of the images in which it was found.
    """

    def __init__(self, reference: CameraReference) -> None:
        self._reference, self._count, self._judged = reference, 0, 0
        self._latest = np.zeros((0, len(reference.names)))
        self.current: dict[str, Fault] = {}
        self.found: dict[str, tuple[Fault, range]] = {}

    def add(self, measures: np.ndarray) -> None:
        """Adds the next images. They are judged after every `FEWEST_IMAGES`."""
        while len(measures):
            some, measures = np.split(measures, [self._judged + FEWEST_IMAGES - self._count])
            self._latest = np.concatenate([self._latest, some])[-WINDOW:]
            self._count += len(some)
            if self._count - self._judged == FEWEST_IMAGES:
                self.judge()

    def judge(self) -> None:
        """Judges the latest images now, as is needed at the end of a stream."""
        self._judged, places = self._count, range(self._count - len(self._latest), self._count)
        self.current = {fault.kind: fault for fault in self.faults(self._latest)}
        for kind, fault in self.current.items():
            self.found.setdefault(kind, (fault, places))
        if "swapped" in self.found:  # A window in which a swap begins shows only another colour.
            self.found.pop("colour", None)

    def faults(self, measures: np.ndarray) -> Iterator[Fault]:
        """Yields the faults of these images, taken together."""
        # One odd photo that is sent again and again shows nothing. A blank frame does.
        is_blank = measures[:, SHARPNESS] == 0
        measures = np.concatenate([np.unique(measures[~is_blank], axis=0), measures[is_blank]])
        if len(measures) < FEWEST_IMAGES:
            return
        medians = self._deciles[:, :, _MEDIAN]
        least, most = medians.min(axis=0), medians.max(axis=0)
        rules = [
            ("dark", "are dark", BRIGHTNESS, -1, least[BRIGHTNESS] * _DARKER),
            ("bright", "are too bright", BRIGHTNESS, 1, most[BRIGHTNESS] / _DARKER),
            ("blurred", "are blurred", SHARPNESS, -1, least[SHARPNESS] * _LESS_SHARP),
        ]
        found = [fault for rule in rules if (fault := self._beyond(measures, *rule))]
        yield from found
        if any(fault.kind != "blurred" for fault in found):
            return  # Colours mean little near black and white.
        casts = (
            self._beyond(measures, "colour", "have another colour", index, sign, limit)
            for index in range(len(least))[COLOURS]
            for sign, limit in (
                (-1, least[index] - _OTHER_COLOUR),
                (1, most[index] + _OTHER_COLOUR),
            )
        )
        if fault := self._swap(measures) or next(filter(None, casts), None):
            yield fault

    @cached_property
    def _deciles(self) -> np.ndarray:
        return np.array(self._reference.deciles)

    def _beyond(
        self, measures: np.ndarray, kind: str, problem: str, index: int, sign: int, limit: float
    ) -> Fault | None:
        """Finds most images beyond the limit, and beyond nine in ten of the training images."""
        usual, values = self._deciles[0, index], measures[:, index]
        share = np.mean(sign * values > max(sign * limit, *(sign * usual)))
        # Few images may be a short stretch of a drive, so nearly all of them must agree.
        if share <= 0.5 + 0.45 * ((WINDOW - len(values)) / (WINDOW - FEWEST_IMAGES)) ** 2:
            return None
        name = self._reference.names[index]
        measure = name if index in (BRIGHTNESS, SHARPNESS) else f"relative level of {name}"
        figures = f"{np.median(values):.3g}, against {usual[_MEDIAN]:.3g} in training"
        return Fault(kind, f"{problem}: their median {measure} is {figures}.", index, sign)

    def _swap(self, measures: np.ndarray) -> Fault | None:
        """Finds colours that fit the training data far better with the channels reordered."""
        then, now = self._deciles[:, COLOURS][:, :3], _deciles(measures)[COLOURS][:3]
        if len(now) < 3:
            return None

        def misfit(order: tuple[int, ...]) -> float:
            return float(np.abs(then - now[list(order)]).mean(axis=2).max(axis=1).min())

        order: tuple[int, ...] = min(itertools.permutations(range(3)), key=misfit)
        chance = np.ptp(then[0], axis=1).max() / math.sqrt(len(measures))
        if misfit((0, 1, 2)) <= max(2 * misfit(order), misfit(order) + chance, _LEAST_SWAP):
            return None
        if misfit(_BGR) <= misfit(order) + chance:  # By far the likeliest, if it fits as well.
            order = _BGR
        *others, last = (self._reference.names[COLOURS][n] for n in range(3) if order[n] != n)
        moves = now[:, _MEDIAN] - then[0, :, _MEDIAN]
        problem = (
            f"seem to have {', '.join(others)} and {last} swapped: their colours match the "
            "training data only with those channels exchanged."
        )
        return Fault("swapped", problem, COLOURS.start + int(moves.argmax()), 1)


def _deciles(measures: np.ndarray) -> np.ndarray:
    return np.quantile(measures, _DECILES, axis=0).T
