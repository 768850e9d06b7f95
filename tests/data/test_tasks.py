import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_meta._data.ordering import in_canonical_order
from sklearn_meta._data.tasks import Tasks, offsets_of


def numbered(sizes):
    """Tasks in which every array tells the row's number."""
    row = np.arange(float(sum(sizes)))
    return Tasks(
        row[:, None],
        row + 0.1,
        offsets_of(sizes),
        np.arange(len(sizes)),
        time=-row,
        weights=2 * row,
    )


def test_samples_are_even_and_bounded():
    assert_array_equal(numbered([5, 1000, 100]).sample(85), np.r_[0:45, 1005:1045])
    many = numbered([30] * 100)
    assert_array_equal(many.select(many.sample(100)).sizes, [24] * 4)


def test_a_selection_keeps_the_order_and_drops_emptied_tasks():
    some = numbered([2, 3, 4]).select(np.array([1, 5, 8]))
    assert [some.X[:, 0].tolist(), some.names.tolist()] == [[1, 5, 8], [0, 2]]
    assert some.sizes.tolist() == [1, 2]


@pytest.mark.parametrize(
    "change",
    [
        lambda tasks: tasks.take(np.array([2, 0])),
        lambda tasks: tasks.select(np.array([1, 5, 8])),
        lambda tasks: tasks + tasks,
        lambda tasks: in_canonical_order(tasks)[0],
    ],
)
def test_time_and_weights_stay_with_their_rows(change):
    tasks = change(numbered([2, 3, 4]))
    row = tasks.X[:, 0]
    assert_array_equal([tasks.y, tasks.time, tasks.weights], [row + 0.1, -row, 2 * row])
