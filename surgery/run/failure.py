"""Why a run gave no outputs. ONNX Runtime reports errors as text only, and this is the one place that reads it."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from enum import Enum, auto


class Cause(Enum):
    INTERRUPTED = auto()  # the worker crashed, or was stopped for its time or memory
    NO_MEMORY = auto()
    NO_KERNEL = auto()  # the runtime lacks an op, or lacks it for these types
    UNKNOWN_OP = auto()  # an op of another domain than the standard ones, which it has never heard of
    NEW_OPSET = auto()  # the model's opset is newer than the runtime
    KERNEL_REFUSED = auto()  # it has the kernel, which rejects the node's attributes or constants
    NO_NUMPY_TYPE = auto()  # an input or output has a type that cannot be passed to or from Python
    OTHER = auto()


_CAUSES = {  # the first that matches counts
    Cause.NO_MEMORY: "bad_alloc|Failed to allocate|MemoryError",
    Cause.NO_KERNEL: "Could not find an implementation",
    Cause.UNKNOWN_OP: "is not a registered function/op",
    Cause.NEW_OPSET: r"Opset \d+ is under development",
    Cause.KERNEL_REFUSED: "Exception during initialization",
    Cause.NO_NUMPY_TYPE: "Numpy",
}
_NODE_NAME = r"Name:'(.*?)' Status|[Nn]ode \((.+?)\) Op|node with name '(.*?)'"
_MISSING_OP = r"(?:implementation for |Fatal error: \S*:)([^\s:(]+)\((-?\d+)\)"
_STATUS_CODE = r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:"
_SOURCE_LINE = r"\S+\.(?:cc|h|cpp):\d+ (?:.*?\)(?: const)?(?: \[with .*?\])? )?"
_OPENVINO_SOURCE_LINE = r"(Exception from|Check '.*?' failed at) \S+:\d+:"
_FAILED_NODE = r"Non-zero status code returned while running (\w+) node. Name:('.*?') Status Message"
_LONGEST_MESSAGE = 300


@dataclass(frozen=True)
class Failure:
    """Decide on `cause`, `loaded` and `node`. `message` is only for people to read."""

    message: str
    cause: Cause = Cause.OTHER
    loaded: bool = True  # False if the model failed before it got any input
    node: str | None = None  # the name of the node at which the runtime stopped
    op: str | None = None  # the op that it found no kernel or definition for
    op_version: int = 0
    lacks_op: bool = False  # the runtime is at fault, and another may load the model

    @property
    def lost(self) -> bool:
        """Whether the run was cut short, so that the failure says nothing about the model."""
        return self.cause in (Cause.INTERRUPTED, Cause.NO_MEMORY)

    def __str__(self) -> str:
        return self.message


def classify(error: BaseException | str) -> Failure:
    """The cause, the node and a short message for an error that a runtime raised."""
    text = str(error)
    cause = next((cause for cause, pattern in _CAUSES.items() if re.search(pattern, text)), Cause.OTHER)
    names = re.findall(_NODE_NAME, text)
    failure = Failure(_shortened(text), cause, node="".join(names[-1]) if names else None)
    missing = re.search(_MISSING_OP, text)
    return replace(failure, op=missing[1], op_version=int(missing[2])) if missing else failure


def refusal_reason(error: BaseException) -> str | None:
    """What a kernel objects to in its node, or None if the error is of another kind."""
    if classify(error).cause is not Cause.KERNEL_REFUSED:
        return None
    return _shortened(str(error).rpartition("initialization: ")[2]).rpartition(" was false. ")[2]


def _shortened(text: str) -> str:
    """The message on one line, without status codes and places in the runtime's source."""
    for clutter in (_OPENVINO_SOURCE_LINE, _STATUS_CODE, _SOURCE_LINE):
        text = re.sub(clutter, "", text)
    text = re.sub(_FAILED_NODE, r"\1 \2", text)
    return " ".join(text.split()).rstrip(".")[:_LONGEST_MESSAGE]
