"""Regions and batches."""

import gc

import numpy as np
import pytest

import keel

BLOCK = 4096


@pytest.fixture(params=["allocated", "registered"])
def cache(request, pair):
    """An array of 600 blocks that the far side has opened, and its key."""
    worker = pair[1].worker
    if request.param == "allocated":
        region = worker.allocate(600 * BLOCK)
        array = np.frombuffer(region.memory, np.uint32)
    else:
        array = np.empty(600 * BLOCK // 4, np.uint32)
        region = worker.register(array)
    array[:] = np.arange(array.size)
    return array.reshape(600, -1), keel.RemoteKey(region.key)


def test_a_prepared_list_moves_the_blocks_that_its_indices_name(pair, cache):
    near, far = pair
    remote, key = cache
    inbox = far.worker.inbox(1)
    local = np.zeros_like(remote)
    table = keel.BlockList(local, [(key, index * BLOCK, BLOCK) for index in range(600)])
    order = np.random.default_rng(1).permutation(600)

    near.get_batch(table.select(range(600), order))
    assert (local == remote[order]).all()

    local += 1
    near.start_put_batch(table.select(order, range(600)), notify=(1, b"landed"))
    assert inbox.receive().header == b"landed"
    assert (remote == local[order]).all()


def test_single_blocks_are_put_and_got(pair, cache):
    remote, key = cache
    pair[0].put(b"\1\0\0\0", key, BLOCK)
    buffer = np.zeros(2, np.uint32)
    pair[0].get(buffer, key, BLOCK)
    assert buffer.tolist() == remote[1, :2].tolist() == [1, BLOCK // 4 + 1]


def test_a_wrong_block_moves_nothing(pair, cache):
    remote, key = cache
    with pytest.raises(keel.AccessError) as caught:
        pair[0].put_batch([(b"x" * 8, key, 0), (b"x" * 8, key, key.size - 4)])
    assert (caught.value.status, remote[0, 0]) == ("out_of_bounds", 0)
    table = keel.BlockList([b"read-only", bytearray(3)], [(key, 0, 9)])
    with pytest.raises(TypeError, match="read-only"):
        pair[0].get_batch(table.select([0], [0]))
    with pytest.raises(ValueError, match="differ in size"):
        table.select([1], [0])
    with pytest.raises(IndexError):
        table.select([2], [0])
    for block in [(bytearray(1), None, 0), (bytearray(1), key, -1), (bytearray(1), key), None]:
        with pytest.raises(TypeError, match="a block is"):
            pair[0].get_batch([block])


def test_a_region_lasts_until_it_is_closed(pair):
    near, far = pair
    memory = bytearray(b"abc")
    key = keel.RemoteKey(far.worker.register(memory, writable=False).key)
    gc.collect()
    with pytest.raises(BufferError):
        memory.clear()
    with pytest.raises(keel.AccessError):
        near.put(b"x", key)
    near.get(buffer := bytearray(3), key)
    assert buffer == b"abc"

    with far.worker.register(other := bytearray(3)) as region:
        key = keel.RemoteKey(region.key)
    other.clear()
    with pytest.raises(keel.AccessError):
        near.get(buffer, key)


def test_allocated_memory_outlasts_everything_but_its_views():
    with keel.Worker() as worker:
        region = worker.allocate(1 << 20)
        array = np.frombuffer(region.memory, np.uint8)
        array[:] = 5
        with pytest.raises(BufferError):
            region.close()
    del worker, region
    gc.collect()
    assert array.sum() == 5 << 20


def test_a_damaged_key_is_refused():
    with pytest.raises(keel.AccessError):
        keel.RemoteKey(b"no key")
