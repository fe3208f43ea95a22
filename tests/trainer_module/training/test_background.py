import sys
import time

import pytest

from trainer_module.training.background import in_background


def test_the_block_waits_for_the_work_and_raises_its_error():
    usual = sys.getswitchinterval()
    with in_background(lambda deadline: time.sleep(0.05) or deadline.left()) as work:
        pass
    assert (work.result(timeout=0), sys.getswitchinterval()) == (float("inf"), usual)
    with pytest.raises(ZeroDivisionError), in_background(lambda _: 1 / 0):
        pass


def test_an_error_in_the_block_calls_the_work_off():
    def until_the_end(deadline):
        own = deadline.part(0.5).earlier_by(1)
        while own.left() > 0:
            time.sleep(0.001)
        return "ended"

    with pytest.raises(KeyboardInterrupt), in_background(until_the_end) as work:
        raise KeyboardInterrupt
    assert work.result(timeout=0) == "ended"
