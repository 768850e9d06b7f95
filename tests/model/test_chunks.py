import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from sklearn_meta._data.ids import Roster
from sklearn_meta._data.tasks import offsets_of
from sklearn_meta._model.chunks import CHUNK_CELLS, ByTask, Chunks, Ragged


class Entries(ByTask):
    ids: np.ndarray
    rows: Ragged
    nothing: None = None


def entries(sizes):
    """Each task's rows hold its id, and a size of eight fills a chunk."""
    ids, sizes = np.array(sorted(sizes)), [sizes[key] for key in sorted(sizes)]
    rows = np.repeat(ids, sizes)[:, None] * np.ones(CHUNK_CELLS // 8, dtype=np.int8)
    return Entries(ids, Ragged(offsets_of(sizes), (rows,)))


@settings(max_examples=40)
@given(st.lists(st.dictionaries(st.integers(0, 30), st.integers(0, 9), min_size=1), min_size=2))
def test_updates_leave_what_a_dictionary_would_hold(updates):
    expected = updates[0]
    chunks, roster = Chunks.of(entries(expected)), Roster(entries(expected).ids)
    for update in updates[1:]:
        roster, places, is_new = roster.with_ids(entries(update).ids)
        chunks, expected = (
            chunks.updated(places, is_new, Chunks.of(entries(update))),
            expected | update,
        )
    for step in [1, 3]:
        found = chunks.take(np.arange(0, len(expected), step))
        wanted = entries({key: expected[key] for key in sorted(expected)[::step]})
        assert_array_equal(found.ids, roster.ids[::step])
        assert_array_equal(found.rows.offsets, wanted.rows.offsets)
        assert_array_equal(found.rows.arrays[0], wanted.rows.arrays[0])


def test_an_update_copies_one_chunk():
    chunks = Chunks.of(entries(dict.fromkeys(range(100), 2)))
    updated = chunks.updated(np.array([50]), np.array([False]), Chunks.of(entries({50: 1})))
    assert len(chunks.chunks) > 20
    assert len(set(chunks.chunks) - set(updated.chunks)) == 1
