"""Compares each new span with the spans that are trusted. Imports no TensorFlow."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pipeline.data.validation.calendar_columns import calendar_columns
from pipeline.data.validation.duplicates import copy_fault, duplicates_fault
from pipeline.data.validation.label_mix import label_fault
from pipeline.data.validation.profiles import Profile, highest_usual
from pipeline.data.validation.ranges import moves_on, range_fault
from trainer_module.data.dataset import Column

_MOST_REFERENCES = 400
_MOST_VOTERS = 7


@dataclass(frozen=True)
class Review:
    """The result of comparing one span with others."""

    profile: Profile
    references: list[Profile]
    """The spans that it was compared with."""
    calendar: set[str]
    """The names of the calendar columns, whose values are expected to change."""
    faults: dict[tuple[str, str], str]
    """Messages, by column and kind of fault."""

    def counters(self) -> set[str]:
        """Returns the columns that keep rising from span to span, such as ids and timestamps."""
        spans = [*self.references, self.profile]
        return {
            name
            for name in self.profile.numbers
            if moves_on([span.numbers[name] for span in spans if name in span.numbers])
        }

    def usually_missing(self, name: str) -> float | None:
        shares = [other.missing[name] for other in self.references if name in other.missing]
        return highest_usual(shares) if shares else None


@dataclass(frozen=True)
class Reviewer:
    columns: Sequence[Column]
    missing_jump: float

    def review(
        self, new: Sequence[Profile], known: Sequence[Profile], former: Sequence[Profile] = ()
    ) -> Iterator[Review]:
        """Yields a review of each `new` span.

        The `known` spans went live and are still in the data. The `former` ones went live, and have
        since changed or left the data.
        """
        by_series = defaultdict(list)
        for profile in new:
            by_series[profile.span.series].append(profile)
        for series, own in by_series.items():
            in_use = [profile for profile in known if profile.span.series == series]
            gone = [profile for profile in former if profile.span.series == series]
            yield from self._review_series(own, in_use, gone)

    def _review_series(
        self, new: list[Profile], known: list[Profile], former: list[Profile]
    ) -> Iterator[Review]:
        trusted, originals = [*former, *known], list(known)
        if not trusted and not new[0].span.is_marked:
            # The files of one export may be cut by any column, so they need not be alike.
            yield from (Review(profile, [], set(), {}) for profile in new)
            return
        trusted = sorted(trusted or self._agreeing(new), key=_position)
        for profile in new:
            span = profile.span
            earlier = [other for other in former if other.span.key == span.key]
            review = self._against(profile, _nearest_last(profile, trusted))
            # An unusual span passes if it is still much as it was when it went live.
            if earlier and 2 * earlier[0].rows >= profile.rows and not self._is_sound(review):
                second = self._against(profile, earlier)
                review = second if self._is_sound(second) else review
            # A table under a new name may be the old one moved, but a new span is never an old one.
            stale = [p for p in former if span.is_marked and p.span.is_marked and p not in earlier]
            if copy := copy_fault(profile, [*originals, *stale, *earlier * span.is_addition]):
                review.faults["", "copy"] = copy
            originals.append(profile)
            if not any(profile is other for other in trusted) and self._is_sound(review):
                bisect.insort(trusted, profile, key=_position)
            yield review

    def _agreeing(self, spans: list[Profile]) -> list[Profile]:
        """For a first run: returns the spans that agree with at least half of the others."""
        voters = spans[:: -(-len(spans) // _MOST_VOTERS)]
        agreeing = []
        for profile in spans:
            others = [voter for voter in voters if voter is not profile]
            votes = sum(self._is_sound(self._against(profile, [other])) for other in others)
            if 2 * votes >= len(others):
                agreeing.append(profile)
        return agreeing or spans[:1]

    def _against(self, profile: Profile, references: list[Profile]) -> Review:
        calendar = calendar_columns(self.columns, [*references, profile])
        found = {}
        if references:
            found["", "duplicates"] = duplicates_fault(profile, references)
            for column in self.columns:
                name = column.name
                if column.role == "label":
                    found[name, "labels"] = label_fault(name, profile, references)
                if column.type == "number" and name not in calendar:
                    found[name, "range"] = range_fault(name, profile, references)
        faults = {key: fault for key, fault in found.items() if fault}
        return Review(profile, references, calendar, faults)

    def _is_sound(self, review: Review) -> bool:
        """Returns whether a span may serve as a reference.

        A jump in missing values rules that out too, although the schema check is what reports it.
        """
        return not review.faults and not any(
            share > usual + self.missing_jump
            for name, share in review.profile.missing.items()
            if share > self.missing_jump and (usual := review.usually_missing(name)) is not None
        )


def _position(profile: Profile) -> tuple[list[int], str]:
    return profile.span.position


def _nearest_last(profile: Profile, in_order: Sequence[Profile]) -> list[Profile]:
    """Orders the other spans: later ones and then earlier ones, each with the nearest last."""
    others = [other for other in in_order if other is not profile]
    earlier = bisect.bisect(others, _position(profile), key=_position)
    return [*reversed(others[earlier:]), *others[:earlier]][-_MOST_REFERENCES:]
