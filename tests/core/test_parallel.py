"""Ordered parallel mapping and prefetching."""

import threading
from contextlib import closing
from itertools import count

import pytest

from edge.core.parallel import map_ordered, prefetch_items


def test_results_keep_their_order_when_a_later_job_ends_first():
    second_done = threading.Event()

    def work(job):
        if job:
            second_done.set()
        else:
            second_done.wait()
        return 10 * job

    assert list(map_ordered(work, range(7), worker_count=2)) == [0, 10, 20, 30, 40, 50, 60]


def test_prefetching_is_bounded_and_stops_on_close():
    numbers = count(1)
    with closing(prefetch_items(numbers, 3)) as results:
        assert [next(results), next(results)] == [1, 2]
    assert next(numbers) <= 2 + 3 + 1


def test_exception_is_raised_at_its_position_in_the_sequence():
    results = prefetch_items((6 // number for number in (3, 2, 0, 1)), 4)
    assert [next(results), next(results)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)
