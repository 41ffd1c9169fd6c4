"""Taking over a running loop's iterator leaves every reference count right."""

import gc
import sys
import weakref
from types import FrameType

import pytest

from trainprof.profiler.inside.rehearsal.for_loops import Loops


class Items:
    """Has its loop followed from within its own `__next__`, as a loader's fetch does."""

    def __init__(self, length, followed_at):
        self.position, self.length, self.followed_at = 0, length, followed_at

    def __iter__(self):
        return self

    def __next__(self):
        if self.position == self.followed_at:
            frame = sys._getframe(1)
            Loops().follow({frame.f_code: frame})
        if self.position == self.length:
            raise StopIteration
        self.position += 1
        return self.position


def run(items, last):
    seen = []
    for item in items:
        seen.append(item)
        if item == last:
            break
    return seen


def test_an_iterator_that_ends_as_it_is_taken_over_is_not_freed_twice():
    items = Items(3, followed_at=3)
    spare = [items] * 8  # so that a fault fails the test, and does not crash it
    before = sys.getrefcount(items)

    assert run(items, last=None) == [1, 2, 3]

    holders = [x for x in gc.get_referrers(items) if x is not spare and type(x) is not FrameType]
    assert sys.getrefcount(items) >= before + len(holders)


@pytest.mark.parametrize(("last", "seen"), [(None, [1, 2, 3]), (2, [1, 2])])
def test_an_iterator_that_goes_on_is_freed_with_its_loop(last, seen):
    items = Items(3, followed_at=1)
    alive = weakref.ref(items)

    assert run(items, last) == seen

    del items
    assert alive() is None
