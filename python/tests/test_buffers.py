"""Which objects are buffers, and how long Keel holds them."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import keel

LARGE = 5 << 20


class Tensor:
    """Has DLPack, and not the buffer protocol."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldTensor(Tensor):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def frozen(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, Tensor])
@pytest.mark.parametrize("dtype", [np.float16, np.complex128])
def test_arrays_are_read_and_written_in_place(pair, wrap, dtype):
    near, far = pair
    source, target = np.ones((2, LARGE // 16), dtype), np.zeros((2, LARGE // 16), dtype)
    sent = near.start_send(wrap(source))
    source[-1, -1] = 2  # a copy would miss this, since a large message waits for its receive
    far.receive_into(wrap(target))
    sent.result()
    assert (target == source).all()


def test_read_only_memory_is_sent_but_never_written(pair):
    near, far = pair
    for buffer in [b"bytes", frozen(np.ones(3)), Tensor(frozen(np.ones(3))), OldTensor(np.ones(3))]:
        near.send(buffer)
        with pytest.raises(TypeError, match="read-only"):
            far.receive_into(buffer)
        with pytest.raises(TypeError, match="read-only"):
            far.worker.register(buffer)
        assert far.receive().size > 0


@pytest.mark.parametrize(
    ("buffer", "text"),
    [
        (np.ones(8)[::2], "contiguous"),
        (np.ones((2, 3)).T, "contiguous"),
        (Tensor(np.ones(8)[::-1]), "contiguous"),
        (np.array([None]), "Python objects"),
        (np.zeros(1, [("a", "i4"), ("b", "O")]), "Python objects"),
        ((ctypes.c_char_p * 2)(), "pointers"),
        ("text", "neither"),
        (3, "neither"),
    ],
)
def test_what_is_not_plain_contiguous_memory_is_refused(buffer, text):
    with keel.Worker() as worker:
        endpoint = worker.connect(worker.address)
        for use in (endpoint.send, endpoint.receive_into, worker.register):
            with pytest.raises((TypeError, ValueError), match=text):
                use(buffer)
        endpoint.send(np.zeros(1, [("Open", "i4")]))


def test_a_type_that_the_buffer_protocol_cannot_name_is_sent(pair):
    dates, received = np.array(["2030-01-02"], "datetime64[D]"), np.zeros(1, "datetime64[D]")
    pair[0].send(dates)
    pair[1].receive_into(received)
    assert received == dates


def test_a_dropped_request_keeps_its_buffer_until_it_has_ended(pair):
    near, far = pair
    array = np.full(LARGE, 9, np.uint8)
    alive = weakref.ref(array)
    near.start_send(array)
    del array
    gc.collect()
    assert alive() is not None
    assert far.receive().data == bytes([9]) * LARGE
    far.send(b"")
    near.receive()
    near.start_receive_into(bytearray(), tag=1)
    assert alive() is None


@pytest.mark.parametrize("end", ["cancel", "endpoint", "worker"])
def test_a_buffer_is_held_until_its_operation_has_ended(pair, end):
    buffer = bytearray(8)
    received = pair[0].start_receive_into(buffer)
    with pytest.raises(BufferError):
        buffer.clear()
    {"cancel": received.cancel, "endpoint": pair[0].abort, "worker": pair[0].worker.abort}[end]()
    with pytest.raises(keel.CancelledError if end == "cancel" else keel.EndpointError):
        received.result()
    buffer.clear()


def test_a_buffer_that_closes_the_worker_while_it_is_taken_does_no_harm():
    worker = keel.Worker()
    endpoint = worker.connect(worker.address)

    class Hostile(Tensor):
        def __dlpack__(self, **options):
            worker.abort()
            return super().__dlpack__(**options)

    with pytest.raises(keel.EndpointError, match="closed"):
        endpoint.receive_into(Hostile(np.ones(1)))
