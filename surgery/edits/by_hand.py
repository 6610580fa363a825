"""The Editor's hand edits. Each is checked at once, and raises a `SurgeryError` without changing anything."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy.typing as npt
import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.rewrite.step import Step
from surgery.run.settings import Progress, Settings

Names = str | Iterable[str]
Shape = str | Sequence[int | str | None]
Numbers = npt.ArrayLike | os.PathLike[str]


class HandEdits(ABC):
    @property
    @abstractmethod
    def _model(self) -> ir.Model: ...

    @abstractmethod
    def _edit(self, name: str, arguments: Mapping[str, Any], settings: Settings | None = None) -> Step: ...

    def cut(
        self, inputs: Names | None = None, outputs: Names | None = None, *, shapes: Mapping[str, Shape] | None = None
    ) -> Step:
        """Keep only what lies between these tensors. A side that is left out stays as it is.

        `shapes` states the shape of a new input or output. Otherwise a rank that cannot be proven is measured.
        """
        return self._edit("cut", {"inputs": inputs, "outputs": outputs, "shapes": shapes})

    def expose(self, tensor: str, *, shapes: Mapping[str, Shape] | None = None) -> Step:
        """Add a tensor to the outputs."""
        return self._edit("expose", {"tensor": tensor, "shapes": shapes})

    def set_outputs(self, names: Names) -> Step:
        """Make these the outputs, in this order. What only the others needed goes."""
        return self._edit("set_outputs", {"names": names})

    def set_inputs(self, names: Names) -> Step:
        """Put the inputs in this order. One that is left out must be unread or have a default."""
        return self._edit("set_inputs", {"names": names})

    def rename(self, old: str, new: str, kind: str | None = None) -> Step:
        """Rename a tensor, a node or a dimension. `kind` says which, where they share a name."""
        from surgery.edits.naming import kind_of

        return self._edit("rename", {"old": old, "new": new, "kind": kind or kind_of(self._model, old)})

    def set_shape(
        self,
        input: str | Mapping[str, Shape],
        dims: Shape | None = None,
        *,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Step:
        """Give an input sizes and names, as in `["batch", 3, 224, 224]`; or several inputs, in a dict.

        Constants that baked an old size in are mended, and the model is run at another size to prove it.
        """
        if isinstance(input, Mapping) == (dims is not None) or not isinstance(input, Mapping | str):
            raise SurgeryError("Pass an input's name and its shape, or one dict from each input's name to its shape.")
        shapes = input if isinstance(input, Mapping) else {input: dims}
        return self._edit("set_shape", {"input": shapes}, Settings(progress=progress, cancel=cancel))

    def set_attribute(self, node: str, name: str, value: Any) -> Step:
        """Set an attribute, or the constant input that stands for it at this opset. None removes it."""
        return self._edit("set_attribute", {"node": node, "name": name, "value": value})

    def set_weight(self, tensor: str, value: Numbers) -> Step:
        """Give a weight the numbers of an array or an `.npy` file, in the type that the weight has."""
        return self._edit("set_weight", {"tensor": tensor, "value": value})

    def freeze(self, input: str, value: Numbers | None = None) -> Step:
        """Turn an input into a constant: `value`, or the input's default."""
        return self._edit("freeze", {"input": input, "value": value})

    def set_metadata(self, key: str, value: str | float | None) -> Step:
        """Set an entry of the metadata, or a field such as `doc_string`. None removes it."""
        return self._edit(
            "set_metadata", {"key": key, "value": str(value) if isinstance(value, int | float) else value}
        )

    def bypass(self, node: str, input: int | None = None) -> Step:
        """Remove a node and hand its readers its input; `input` is that input's position, if it has several."""
        return self._edit("bypass", {"node": node, "input": input})

    def delete(self, nodes: Names) -> Step:
        """Remove nodes and all that depends on them. Where an output goes, what fed the nodes takes its place."""
        return self._edit("delete", {"nodes": nodes})

    def insert(
        self, tensor: str, op: str, inputs: Sequence[Any] = (), attributes: Mapping[str, Any] | None = None
    ) -> Step:
        """Put an op between a tensor and its readers. `inputs` are its further operands: names, numbers or arrays."""
        return self._edit("insert", {"tensor": tensor, "op": op, "inputs": inputs, "attributes": attributes})

    def replace(
        self, node: str, op: str, inputs: Sequence[Any] | None = None, attributes: Mapping[str, Any] | None = None
    ) -> Step:
        """Make a node another op, on the same inputs unless `inputs` lists new ones."""
        return self._edit("replace", {"node": node, "op": op, "inputs": inputs, "attributes": attributes})

    def fuse(self, nodes: Names, name: str) -> Step:
        """Make one function of these nodes."""
        return self._edit("fuse", {"nodes": nodes, "name": name})

    def expand(self, nodes: Names) -> Step:
        """Replace calls of functions, and composite ops such as LayerNormalization, by their parts."""
        return self._edit("expand", {"nodes": nodes})

    def to_fp16(
        self,
        budget: float | None = 0.02,
        *,
        keep: Names = (),
        weights_only: bool = False,
        keep_io_types: bool = True,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Step:
        """Convert to float16, keeping in float32 what would overflow and as little else as `budget` allows.

        `budget` bounds max |difference| / max |result| on the editor's inputs; None goes by the ranges alone.
        `weights_only` halves the stored weights and computes in float32. `step.notes` says why each node was kept.
        """
        options = {"budget": budget, "keep": keep, "weights_only": weights_only, "keep_io_types": keep_io_types}
        return self._edit("to_fp16", options, Settings(progress=progress, cancel=cancel))
