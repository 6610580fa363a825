"""The shapes that a command gives a model for a target which takes no dynamic ones."""

import numpy as np

from surgery import graph, targets
from surgery.history.snapshot import Snapshot


def shapes_to_fix(snapshot: Snapshot) -> dict[str, list[int]]:
    """For a target that takes fixed shapes only: the dynamic inputs for which the user has given one shape."""
    if not snapshot.shapes or not targets.load(snapshot.options.target).static:
        return {}
    own = snapshot.with_model(lambda model: {value.name: graph.dims(value) for value in model.graph.inputs})
    single = {name: list(shape) for name, shape in snapshot.shapes.items() if np.ndim(shape) == 1}
    return {name: shape for name, shape in single.items() if own.get(name) != tuple(shape)}
