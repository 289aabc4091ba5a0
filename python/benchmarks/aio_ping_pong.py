"""A ping-pong between two processes, each with asyncio's own loop. An iteration is a round trip."""

import argparse
import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from functools import partial
from importlib import import_module

from harness import Side, parser_for, require_transport, serve_in_pair
from ping_pong import PingPong, zmq_socket

# A send and a receive, each with its arguments bound.
Calls = tuple[Callable[[], Awaitable[object]], Callable[[], Awaitable[object]]]


class AioPingPong(PingPong):
    def __init__(self, side: Side, options: argparse.Namespace) -> None:
        super().__init__(side, options)
        self.sent = self.payload if side.is_initiator else self.received
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        self.calls = self.loop.run_until_complete(self.connect(side, options))

    @abstractmethod
    async def connect(self, side: Side, options: argparse.Namespace) -> Calls: ...

    def run(self, iterations: int) -> None:
        self.loop.run_until_complete(self.exchange(iterations))

    async def exchange(self, iterations: int) -> None:
        first, second = self.calls if self.is_initiator else reversed(self.calls)
        for _ in range(iterations):
            await first()
            await second()


class Keel(AioPingPong):
    async def connect(self, side: Side, options: argparse.Namespace) -> Calls:
        import keel.aio

        self.worker = keel.aio.Worker()
        endpoint = await self.worker.connect(side.swap(self.worker.address))
        # The loop stands still while the sides meet, so both must be connected by then.
        await endpoint.send(b"")
        await endpoint.receive()
        require_transport(endpoint.info.transport, options)
        return partial(endpoint.send, self.sent), partial(endpoint.receive_into, self.received)


class Zmq(AioPingPong):
    async def connect(self, side: Side, options: argparse.Namespace) -> Calls:
        socket = zmq_socket(side, import_module("zmq.asyncio").Context())
        return partial(socket.send, self.sent), partial(socket.recv_into, self.received)


class Ucxx(AioPingPong):
    """The UCXPY_* variables choose its progress mode."""

    async def connect(self, side: Side, options: argparse.Namespace) -> Calls:
        ucxx = import_module("ucxx")
        address = ucxx.get_ucx_address_from_buffer(side.swap(bytes(ucxx.get_worker_address())))
        # With error handling, UCX would not use shared memory.
        endpoint = await ucxx.create_endpoint_from_worker_address(
            address, endpoint_error_handling=False
        )
        # UCXX would otherwise make these objects in each call.
        array, tag = import_module("ucxx._lib.arr").Array, ucxx.types.Tag(0)
        send = partial(endpoint.send, array(self.sent), tag, True)
        return send, partial(ucxx.recv, array(self.received), tag)


LIBRARIES: dict[str, Callable[[Side, argparse.Namespace], AioPingPong]] = {
    "keel": Keel,
    "zmq": Zmq,
    "ucxx": Ucxx,
}


def main() -> None:
    options = parser_for(__doc__, LIBRARIES).parse_args()
    serve_in_pair(options, lambda side: LIBRARIES[options.library](side, options))


if __name__ == "__main__":
    main()
