"""Reading files of tensors without running code from them."""

import codecs
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from fsod_aug.data.errors import UserError, first_line

# All that a pickled NumPy array or scalar needs, under NumPy 1's and NumPy 2's names.
_ARRAY_PARTS: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": codecs.encode,
    "numpy.ndarray": np.ndarray,
    "numpy.dtype": np.dtype,
    **{
        f"numpy.{core}.{name}": builder
        for core in ("core", "_core")
        for name, builder in {
            "multiarray._reconstruct": np.zeros(1).__reduce__()[0],
            "multiarray.scalar": np.float32().__reduce__()[0],
            "numeric._frombuffer": np.zeros(1).__reduce_ex__(5)[0],
        }.items()
    },
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"GLOBAL {module}.{name}")
        return _ARRAY_PARTS[f"{module}.{name}"]


def _load(path: Path) -> Any:
    if path.suffix == ".safetensors":
        return load_file(path)
    if path.suffix == ".pkl":
        with path.open("rb") as file:
            return _ArrayUnpickler(file, encoding="latin1").load()
    allowed: list[Any] = [(part, name) for name, part in _ARRAY_PARTS.items()]
    allowed += [type(np.dtype(code)) for code in "?bBhilefd"]
    with torch.serialization.safe_globals(allowed):
        return torch.load(path, map_location="cpu", weights_only=True)


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    """The named tensors of a .pth, .pkl or .safetensors file, and whatever else it holds."""
    if not path.is_file():
        raise UserError(f"{path}: no such file of weights.")
    try:
        content = _load(path)
    except Exception as error:  # a damaged file can raise almost anything
        if "GLOBAL " in str(error):
            wanted = str(error).split("GLOBAL ")[1].split()[0]
            raise UserError(f"{path}: refused, since loading it would run code ({wanted}).") from error
        cause = (
            "it is damaged or of another kind" if isinstance(error, pickle.PickleError) else first_line(error)
        )
        raise UserError(f"{path}: cannot be read as weights: {cause}") from error
    content = content if isinstance(content, dict) else {}
    state = next((content[key] for key in ("model", "blobs", "state_dict") if key in content), content)
    tensors = {
        name.removeprefix("module."): torch.from_numpy(value.copy())
        if isinstance(value, np.ndarray)
        else value
        for name, value in (state.items() if isinstance(state, dict) else ())
        if isinstance(value, np.ndarray | torch.Tensor)
    }
    if not tensors:
        raise UserError(f"{path}: holds no named tensors.")
    return tensors, content
