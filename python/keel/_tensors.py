"""Gets the DLPack capsule of a tensor, for the extension."""

import sys
from typing import Any


def export(tensor: Any) -> object:  # noqa: ANN401 - any library's tensor
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(tensor, torch.Tensor) and tensor.device.type == "cpu":
        if tensor.is_neg():
            raise BufferError("the tensor's values are negated lazily; call resolve_neg first")
        # A capsule does not stop `resize_` from freeing the memory. Only a NumPy view does.
        torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()
    try:
        return tensor.__dlpack__(max_version=(1, 0), copy=False)
    except TypeError:  # it knows only the protocol before 1.0, which takes neither argument
        return tensor.__dlpack__()
