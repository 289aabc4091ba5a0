"""Closes what is still open when the process ends, so that what it has sent arrives."""

import functools
import os
import sys
import threading
import weakref
from typing import Protocol

from keel import _native


class _Closable(Protocol):
    def _close_implicitly(self) -> None: ...


_open: weakref.WeakSet[_Closable] = weakref.WeakSet()


def close_at_exit(closable: _Closable) -> None:
    _open.add(closable)
    _watch_process(os.getpid())


def _close_all() -> None:
    _native.note_exit()
    for each in list(_open):
        each._close_implicitly()


# `weakref.finalize` registers its exit hook at its first use, so that runs after the `atexit`
# handlers that are registered later. Dask's is one of those, and still needs its workers.
weakref.finalize(_open, _close_all)


@functools.cache
def _watch_process(_process_id: int) -> None:
    """A child that `multiprocessing` has forked ends with `os._exit`, and runs no exit hook."""
    if "multiprocessing" not in sys.modules:
        return
    import multiprocessing.util

    if multiprocessing.parent_process() and multiprocessing.get_start_method() != "spawn":
        multiprocessing.util.Finalize(None, _close_after_other_threads, exitpriority=-1000)


def _close_after_other_threads() -> None:
    """`multiprocessing` may call this before it has waited for the child's threads."""

    def running() -> list[threading.Thread]:
        others = (each for each in threading.enumerate() if each is not threading.current_thread())
        return [each for each in others if each.is_alive() and not each.daemon]

    def join_and_close() -> None:
        while threads := running():
            threads[0].join()
        _close_all()

    if running():
        threading.Thread(target=join_and_close).start()
    else:
        _close_all()
