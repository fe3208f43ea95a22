"""Detects a span whose labels differ from other spans' by more than the usual variation."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from pipeline.data.validation.profiles import Profile

_FALSE_ALARM_RATE = 1e-6
_LEAST_CLASS_SHARE = 0.1
"""A class that is rarer than this, both usually and now, may come and go."""
_LEAST_VALUE_SHARE = 0.25


def label_fault(label: str, profile: Profile, references: Sequence[Profile]) -> str | None:
    if label in profile.numbers:
        return _one_value_fault(label, profile, references)
    own = profile.categories.get(label)
    others = [r.categories[label] for r in references if label in r.categories]
    others = [other for other in others if other.count]
    # If most spans have only one class, there is no usual mix to compare with.
    if not own or sum(o.are_tags or len(o.counts) > 1 for o in others) <= len(others) / 2:
        return None
    totals = np.array([other.count for other in others])
    common = {
        name
        for mix in (own, *others)
        for name, count in mix.counts.items()
        if count >= _LEAST_CLASS_SHARE * mix.count
    }
    for name in sorted(common, key=lambda name: (-own.counts.get(name, 0), name)):
        count, counts = own.counts.get(name, 0), np.array([o.counts.get(name, 0) for o in others])
        share, usual = count / own.count, counts.sum() / totals.sum()
        if max(share, usual) >= _LEAST_CLASS_SHARE and _is_unlike(count, own.count, counts, totals):
            value = f'tagged "{name}"' if own.are_tags else f'"{name}"'
            return _message(label, value, share, profile, f"{usual:.0%} is usual")
    return None


def _one_value_fault(label: str, profile: Profile, references: Sequence[Profile]) -> str | None:
    own = profile.numbers[label]
    others = [r.numbers[label] for r in references if label in r.numbers]
    share = own.commonest_count / own.count
    if not others or share < _LEAST_VALUE_SHARE:
        return None
    counts = np.array([other.commonest_count for other in others])
    totals = np.array([other.count for other in others])
    usual = counts.sum() / totals.sum()
    # Some value is the commonest in any span, so its first row is no evidence.
    if share > usual and _is_unlike(own.commonest_count - 1, own.count - 1, counts, totals):
        remark = f"its commonest value usually has {usual:.0%}"
        return _message(label, f"{own.commonest:g}", share, profile, remark)
    return None


def _message(label: str, value: str, share: float, profile: Profile, remark: str) -> str:
    return f'The label "{label}" is {value} in {share:.0%} of {profile.span}; {remark}.'


def _is_unlike(count: int, total: int, counts: np.ndarray, totals: np.ndarray) -> bool:
    """Returns whether a share is far from the other spans', and unlikely under a beta-binomial
    distribution that is fitted to them."""
    # A few spans say little about the usual variation, so the change must be larger.
    least_odds_ratio = 4 + 6 / len(totals)
    if len(totals) > 2:
        # The oddest span is dropped, so that one accepted outlier cannot widen the limit.
        deviations = abs(counts / totals - np.median(counts / totals)) * np.sqrt(totals)
        counts, totals = (np.delete(array, deviations.argmax()) for array in (counts, totals))
    usual = (counts.sum() + 0.5) / (totals.sum() + 1)
    if 0 < count < total:
        odds_ratio = count / (total - count) / (usual / (1 - usual))
        if 1 / least_odds_ratio < odds_ratio < least_odds_ratio:
            return False
    scatter = ((counts - usual * totals) ** 2 / totals).sum() / (usual * (1 - usual))
    freedom = len(totals) - 1
    correlation = max(scatter - freedom, 0) / (freedom * totals.mean()) if freedom else 0
    weight = 1 / (correlation + 1 / totals.sum())
    # The distribution's tail is summed term by term, so a huge span counts as a large one.
    rows = min(total, 10_000)
    scaled = round(count * rows / max(total, 1))
    chances = stats.betabinom.pmf(np.arange(rows + 1), rows, usual * weight, (1 - usual) * weight)
    return bool(min(chances[: scaled + 1].sum(), chances[scaled:].sum()) < _FALSE_ALARM_RATE)
