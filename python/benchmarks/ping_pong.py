"""A blocking ping-pong between two processes. An iteration is a round trip."""

import argparse
import os
from importlib import import_module
from typing import Any

from harness import Side, Work, parser_for, pin, require_transport, serve, serve_in_pair


class PingPong(Work):
    """The responder sends back what it has received."""

    def __init__(self, side: Side, options: argparse.Namespace) -> None:
        self.is_initiator = side.is_initiator
        self.payload = bytearray(index % 255 + 1 for index in range(options.size))
        self.received = bytearray(options.size)

    def clear(self) -> None:
        self.received[:] = bytes(len(self.received))

    def is_right(self) -> bool:
        return self.received == self.payload


class Calls(PingPong):
    """Each library's calls are bound methods with the same arguments, so no wrapper is timed."""

    def __init__(self, side: Side, options: argparse.Namespace) -> None:
        super().__init__(side, options)
        if options.library == "keel":
            import keel

            self.worker = keel.Worker()
            endpoint = self.worker.connect(side.swap(self.worker.address))
            require_transport(endpoint.info.transport, options)
            self.send, self.receive_into = endpoint.send, endpoint.receive_into
        else:
            socket = zmq_socket(side, import_module("zmq").Context())
            self.send, self.receive_into = socket.send, socket.recv_into

    def run(self, iterations: int) -> None:
        send, receive_into = self.send, self.receive_into
        payload, received = self.payload, self.received
        if self.is_initiator:
            for _ in range(iterations):
                send(payload)
                receive_into(received)
        else:
            for _ in range(iterations):
                receive_into(received)
                send(received)


class Mpi(PingPong):
    def run(self, iterations: int) -> None:
        mpi = import_module("mpi4py.MPI")
        send, receive_into = mpi.COMM_WORLD.Send, mpi.COMM_WORLD.Recv
        payload, received = [self.payload, mpi.BYTE], [self.received, mpi.BYTE]
        if self.is_initiator:
            for _ in range(iterations):
                send(payload, 1)
                receive_into(received, 1)
        else:
            for _ in range(iterations):
                receive_into(received, 0)
                send(received, 0)


def zmq_socket(side: Side, context: Any) -> Any:  # noqa: ANN401 - pyzmq need not be installed
    """A PAIR socket over ipc, with an abstract address, which leaves no file behind."""
    socket = context.socket(import_module("zmq").PAIR)
    own = f"ipc://@keel-benchmark-{os.getpid()}"
    if not side.is_initiator:
        socket.bind(own)
    other = side.swap(own.encode()).decode()
    if side.is_initiator:
        socket.connect(other)
    return socket


def serve_under_mpi(options: argparse.Namespace) -> None:
    world = import_module("mpi4py.MPI").COMM_WORLD
    other = 1 - world.rank
    side = Side(world.rank == 0, lambda given: world.sendrecv(given, other), world.iprobe)
    pin(options, side.is_initiator)
    serve(side, Mpi(side, options))


def main() -> None:
    options = parser_for(__doc__, ("keel", "zmq", "mpi")).parse_args()
    if options.library == "mpi":
        serve_under_mpi(options)
    else:
        serve_in_pair(options, lambda side: Calls(side, options))


if __name__ == "__main__":
    main()
