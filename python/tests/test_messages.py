"""Tags, active messages, streams, connections and metrics, in the blocking form."""

import gc
import weakref

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import keel

LARGE = 5 << 20


def noise(size):
    return np.random.default_rng(size).bytes(size)


@pytest.mark.parametrize("size", [0, 8, 40_000, LARGE])
def test_a_receive_allocates_for_a_message_of_any_size(pair, size):
    near, far = pair
    sent = near.start_send(noise(size), tag=2**64 - 1)
    message = far.worker.receive(tag=None)
    sent.result()
    assert (message.data == noise(size), message.size, message.tag) == (True, size, 2**64 - 1)
    assert message.source == far


def test_a_posted_receive_takes_only_what_matches(pair):
    near, far = pair
    buffer = np.zeros(4, np.int64)
    received = far.start_receive_into(buffer, tag=0x10, mask=0xF0)
    near.send(b"other", tag=0x21)
    near.send([np.arange(1), np.arange(1, 3)], tag=0x1F)
    assert (received.result().tag, received.result().size) == (0x1F, 24)
    assert buffer.tolist() == [0, 1, 2, 0]
    assert far.receive(0x21).data == b"other"


@pytest.mark.parametrize("sizes", [[], [0], [1, 0, 65, 3], [3, LARGE, 1]])
def test_frames_arrive_apart_and_aligned(pair, sizes):
    near, far = pair
    sent = near.start_send(keel._frames.join(map(noise, sizes)))
    frames = far.receive().frames()
    sent.result()
    assert frames == [noise(size) for size in sizes]
    assert all(np.frombuffer(each, np.uint8).ctypes.data % 64 == 0 for each in frames if each)


@pytest.mark.parametrize(
    "data", [b"", b"plain bytes", b"KFR1\xff\xff\xff\xff", b"KFR1\1\0\0\0" * 2]
)
def test_a_message_without_frames_is_not_taken_apart(pair, data):
    near, far = pair
    near.send(data)
    with pytest.raises(ValueError, match="send_frames"):
        far.receive().frames()


@pytest.mark.parametrize("size", [100, LARGE])
def test_a_message_beyond_the_limit_is_an_error(pair, size):
    near, far = pair
    near.start_send(noise(size))
    with pytest.raises(keel.TruncatedError, match=f"{size} bytes"):
        far.receive(max_bytes=10)


def test_a_timeout_withdraws_the_operation_and_leaves_the_endpoint(pair):
    near, far = pair
    with pytest.raises(TimeoutError):
        far.receive(timeout=0.01)
    with pytest.raises(keel.TimedOutError) as caught:
        near.send(noise(LARGE), timeout=0.01)
    assert caught.value.status == "timed_out"
    near.send_frames([b"next"])
    assert far.receive().frames() == [b"next"]


@pytest.mark.parametrize("timeout", [-1, float("nan")])
def test_a_wrong_timeout_loses_no_message(pair, timeout):
    near, far = pair
    near.send(b"kept")
    with pytest.raises(ValueError, match="seconds"):
        far.receive(timeout=timeout)
    with pytest.raises(ValueError, match="seconds"):
        near.send(b"refused", tag=1, timeout=timeout)
    near.send(b"sent", tag=1)
    assert (far.receive().data, far.receive(1).data) == (b"kept", b"sent")


def test_an_active_message_has_a_header_and_a_payload(pair):
    near, far = pair
    with far.worker.inbox(7) as inbox:
        near.send_active(7, b"head", [b"a", b"b"])
        near.send_active(7)
        first, second = inbox.receive(), inbox.receive()
        assert (first.source, first.header, first.size, first.read()) == (far, b"head", 2, b"ab")
        assert (second.header, second.read()) == (b"", b"")
        with pytest.raises(ValueError, match="read already"):
            first.read()
        with pytest.raises(ValueError, match="open inbox"):
            far.worker.inbox(7)
    assert list(inbox) == []


def test_an_inbox_that_nobody_reads_stops_its_sender(pair):
    near, far = pair
    inbox = far.worker.inbox(1)
    sent = 0
    while not near.counters()["credit_stalls"] or not far.counters()["paused"] or sent == 0:
        try:
            near.send_active(1, sent.to_bytes(4, "little"), bytes(16_000), timeout=0.05)
            sent += 1
        except keel.TimedOutError:
            continue
        assert sent < 2000
    with far.worker.inbox(2):
        pass
    assert far.counters()["paused"], "closing another inbox resumes nobody"
    assert [int.from_bytes(inbox.receive().header, "little") for _ in range(sent)] == [*range(sent)]
    near.send_active(1, b"again")
    assert inbox.receive().header == b"again"


def test_a_stream_keeps_its_bytes_over_a_timeout_and_ends_with_zero(pair):
    near, far = pair
    buffer = bytearray(6)
    near.send_stream(b"abcd", stream=3)
    near.send(b"")
    far.receive()
    with pytest.raises(TimeoutError):
        far.receive_stream_into(buffer, 3, wait_all=True, timeout=0.01)
    near.send_stream([b"ef", b"gh"], stream=3)
    near.close()
    assert (far.receive_stream_into(buffer, 3, wait_all=True), buffer) == (6, b"abcdef")
    assert (far.receive_stream_into(buffer, 3, wait_all=True), buffer[:2]) == (2, b"gh")
    assert far.receive_stream_into(buffer, 3) == 0


def test_a_closed_endpoint_says_so_on_both_sides(pair):
    near, far = pair
    near.send(b"last")
    near.close()
    near.close()
    assert far.receive().data == b"last"
    for use in (far.receive, near.receive, lambda: near.send(b"")):
        with pytest.raises(keel.ClosedError):
            use()
    assert near.info.state == "closed"


@pytest.mark.parametrize("kind", [SystemExit, KeyError])
def test_an_exception_in_a_with_block_closes_the_endpoint_in_order(pair, kind):
    near, far = pair
    with pytest.raises(kind), near:
        near.send(b"goodbye")
        raise kind
    assert far.receive().data == b"goodbye"
    with pytest.raises(keel.ClosedError):
        far.receive()


def test_an_error_gives_the_cause_and_names_the_endpoint(remote, settings):
    server, address, _ = remote
    with keel.Worker(settings) as worker:
        endpoint = worker.connect(address)
        endpoint.set_name("shard 3")
        sent = endpoint.start_send(noise(LARGE))
        server.kill()
        with pytest.raises(ConnectionError, match="shard 3") as caught:
            sent.result()
    assert (caught.value.status, caught.value.cause) == ("outcome_unknown", "peer_failed")


def test_a_listener_wants_its_key_and_passes_the_greeting_on():
    with keel.Worker() as server, keel.Worker() as client:
        listener = server.listen("127.0.0.1:0", key="secret")
        place = f"127.0.0.1:{listener.port}"
        with pytest.raises(keel.EndpointError) as caught:
            client.connect(place, key="guess")
        assert caught.value.cause == "rejected"
        client.connect(place, key=b"secret", greeting=b"hello")
        assert listener.accept().greeting == b"hello"
        with pytest.raises(keel.InvalidArgumentError, match="peer_timeout"):
            keel.Worker({"peer_timeout": "soon"})


def test_a_server_keeps_no_endpoints_of_clients_that_have_gone():
    with keel.Worker() as server, keel.Worker() as client:
        listener = server.listen("127.0.0.1:0")
        for _ in range(100):
            near = client.connect(f"127.0.0.1:{listener.port}")
            far = listener.accept()
            near.abort()
            with pytest.raises(keel.EndpointError):
                far.receive()
        assert server.counters()["endpoints"] < 20


def test_prometheus_reads_the_counters_and_the_names(pair):
    near, far = pair
    name = 'a "quoted" \\ näme'
    near.set_name(name)
    near.send(b"12345")
    families = text_string_to_metric_families(keel.prometheus(near.worker, far.worker))
    samples = [sample for family in families for sample in family.samples]
    assert [
        sample.value
        for sample in samples
        if sample.name == "keel_endpoint_message_bytes_sent_total"
        and sample.labels.get("endpoint") == name
    ] == [5]
    assert "keel_endpoint_" not in keel.prometheus(near.worker, endpoints=False)
    with pytest.raises(ValueError, match="naming"):
        near.set_name("two\nlines")


def test_closing_drops_unread_messages_and_a_cycle_keeps_no_worker(pair):
    near, far = pair
    near.send(b"unread")
    near.close()
    far.close()
    assert far.worker.counters()["messages"] == 0

    worker = keel.Worker()
    worker.connect(worker.address).send(b"")
    worker.last = worker.receive()
    alive = weakref.ref(worker)
    del worker
    gc.collect()
    assert alive() is None
