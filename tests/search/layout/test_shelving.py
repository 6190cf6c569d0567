import numpy as np

from placer.core.arrays import Groups, ints
from placer.search.layout.shelving import Shelves


def shelves_of_blocks(sizes, rooms, pins=None, finer=None):
    """For each block, the shelves that its ranks are on."""
    shelf_of_device = np.repeat(np.arange(len(rooms)), rooms)
    pinned = ints([(pins or {}).get(rank, -1) for rank in range(sum(sizes))])
    divisions = [np.repeat(np.arange(len(each)), each) for each in (sizes, finer or sizes)]
    shelves = Shelves(Groups.by_label(shelf_of_device), pinned)
    device_of = shelves.seat(np.arange(sum(sizes)), divisions)
    assert len(set(device_of.tolist())) == sum(sizes)
    assert ((pinned < 0) | (device_of == pinned)).all()
    blocks = Groups.by_label(divisions[-1]).to_lists()
    return [sorted(set(shelf_of_device[device_of[ranks]].tolist())) for ranks in blocks]


def test_each_shelf_takes_the_earliest_blocks_that_fit():
    assert shelves_of_blocks([3, 4, 1, 2, 2], [4, 4, 4]) == [[0], [1], [0], [2], [2]]


def test_an_exact_fit_is_found_where_the_order_leaves_gaps():
    shelves = shelves_of_blocks([2, 2, 3, 3, 3, 5, 4, 2], [8, 8, 8])
    assert all(len(each) == 1 for each in shelves)


def test_a_block_follows_its_pinned_rank():
    assert shelves_of_blocks([4, 4, 4], [4, 4, 4], pins={1: 10}) == [[2], [0], [1]]


def test_finer_blocks_are_used_where_the_coarse_ones_do_not_fit():
    shelves = shelves_of_blocks([6, 6], [4, 4, 4], finer=[2] * 6)
    assert shelves == [[0], [0], [1], [1], [2], [2]]


def test_a_block_that_fits_nowhere_takes_the_roomiest_shelves():
    assert shelves_of_blocks([6], [1, 4, 1, 2]) == [[1, 3]]
