import pytest

from pipeline.registry.trainings.search import Search
from pipeline.registry.trainings.trials import Trial


def course(trees, network, validations=8):
    steps = dict.fromkeys(range(1, validations + 1), network)
    return steps if trees is None else {0: trees, **steps}


@pytest.mark.parametrize(
    ("so_far", "is_poor"),
    [
        (course(-0.30, -0.90), True),
        (course(None, -0.90), True),
        (course(-0.30, -0.35), False),
        (course(-0.30, -0.90, validations=4), False),
        (course(-0.20, -0.90), False),
        ({0: -0.50}, True),
        ({0: -0.30}, False),
    ],
)
def test_trees_are_judged_against_trees_and_networks_against_networks(so_far, is_poor):
    earlier = [Trial(number=n, score=0.8, course=course(-0.30, -0.40 - n / 100)) for n in range(4)]
    assert Search({}, "auc", 1, 0, earlier).is_poor(so_far) == is_poor
