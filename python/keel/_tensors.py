"""Gets the DLPack capsule of a tensor, for the extension.

A capsule should keep its memory alive. PyTorch's keeps only the storage object, whose memory
`resize_` and `share_memory_` free. So both are prevented here.
"""

import functools
import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any


class _Guard:
    """While it lives, its storage cannot move to shared memory."""


_guards: weakref.WeakValueDictionary[int, _Guard] = weakref.WeakValueDictionary()


def export(tensor: Any) -> tuple[object, _Guard | None]:  # noqa: ANN401 - any library's tensor
    """The capsule, and for PyTorch a guard that must live as long."""
    torch = sys.modules.get("torch")
    is_torch = torch is not None and isinstance(tensor, torch.Tensor)
    if is_torch:
        tensor = tensor.detach()  # the original can be given another storage, as `half` does
    try:
        capsule = tensor.__dlpack__(max_version=(1, 0), copy=False)
    except TypeError:  # it knows only the protocol before 1.0, which takes neither argument
        capsule = tensor.__dlpack__()
    if torch is None or not is_torch:
        return capsule, None
    if tensor.device.type != "cpu" or not tensor.is_contiguous():
        return capsule, None  # the extension refuses it
    if tensor.is_neg():
        raise BufferError("the tensor's values are negated lazily; call resolve_neg first")
    storage = tensor.untyped_storage()
    end = (tensor.storage_offset() + tensor.numel()) * tensor.element_size()
    if tensor.numel() and end > storage.nbytes():
        raise BufferError("the tensor's storage has been shrunk or freed")
    # Only a NumPy view makes a storage refuse to be resized.
    torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
    _guard_sharing(torch)
    return capsule, _guards.setdefault(storage._cdata, _Guard())


@functools.cache
def _guard_sharing(torch: ModuleType) -> None:
    def guarded(share: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(share)
        def checked(storage: Any, *arguments: object, **options: object) -> object:  # noqa: ANN401
            if storage._cdata in _guards and not storage.is_shared():
                raise BufferError("Keel is using this tensor; call share_memory_ before that")
            return share(storage, *arguments, **options)

        return checked

    for name in ("_share_fd_cpu_", "_share_filename_cpu_"):
        setattr(torch.UntypedStorage, name, guarded(getattr(torch.UntypedStorage, name)))
