"""What the installed ONNX Runtime is and has, found out without importing it into this process.

Listing the kernels loads every execution provider, which crashes a GPU build whose CUDA libraries are missing. A child
process does that, and this module imports nothing heavy, so that the child starts quickly.
"""

import functools
import importlib.util
import re
from pathlib import Path
from typing import Any

from surgery.errors import SurgeryError
from surgery.workers import Supervisor, WorkerLost, serve

# For each domain and op, the CPU kernels: their first and last version, and the types that they take.
Kernels = dict[tuple[str, str], list[tuple[int, int, dict[str, list[str]]]]]

_NEWEST_OPSETS = {(1, 23): 23, (1, 24): 25, (1, 25): 26, (1, 32): 28}  # by the first release that loads each
_QUERY_SECONDS = 120


def _package() -> Path | None:
    spec = importlib.util.find_spec("onnxruntime")
    return Path(spec.origin).parent if spec and spec.origin else None


def release() -> tuple[int, int]:
    """The runtime's major and minor version. If its package does not say, the newest that we know."""
    source = (package / "__init__.py").read_text("utf-8") if (package := _package()) else ""
    found = re.search(r'__version__ = "(\d+)\.(\d+)', source)
    return (int(found[1]), int(found[2])) if found else max(_NEWEST_OPSETS)


def newest_opset() -> int:
    """The newest opset that the runtime loads. A release that we do not know counts as the nearest one that we do."""
    own = max(release(), min(_NEWEST_OPSETS))
    return max(opset for first, opset in _NEWEST_OPSETS.items() if first <= own)


@functools.cache
def wheel_clash() -> str | None:
    """A warning, if several wheels have written the one package `onnxruntime`. pip lets them, without a word."""
    records = package.parent.glob("onnxruntime*.dist-info/RECORD") if (package := _package()) else ()
    owners = [record.parent.name for record in records if b"onnxruntime/__init__.py," in record.read_bytes()]
    wheels = sorted({owner.partition("-")[0].replace("_", "-") for owner in owners})
    if len(wheels) < 2:
        return None
    return (
        f"{' and '.join(wheels)} are installed over each other, so the GPU may go unused: "
        f"run `pip uninstall -y {' '.join(wheels)}`, then `pip install {wheels[-1]}`."
    )


@functools.cache
def kernels() -> Kernels:
    """The runtime's CPU kernels. If listing them crashes it, each op that it defines is taken to have one."""
    child = Supervisor(__name__, "ONNX Runtime")
    try:
        try:
            answered, answer = child.ask((True,), _QUERY_SECONDS)
        except WorkerLost:
            answered, answer = child.ask((False,), _QUERY_SECONDS)
    except WorkerLost as lost:
        answered, answer = False, lost
    finally:
        child.stop()
    if not answered:
        raise SurgeryError(f"ONNX Runtime does not start: {answer}. Install it again.")
    found: Kernels = answer
    return found


def _list_kernels(ask_providers: bool) -> Kernels:
    from onnxruntime.capi import _pybind_state as state

    rows: list[tuple[Any, ...]]
    if ask_providers:
        on_cpu = (each for each in state.get_all_opkernel_def() if each.provider == "CPUExecutionProvider")
        rows = [(each.domain, each.op_name, *each.version_range, each.type_constraints) for each in on_cpu]
    else:
        schemas = state.get_all_operator_schema()
        rows = [(each.domain, each.name, each.since_version, each.since_version, {}) for each in schemas]
    found: Kernels = {}
    for domain, name, first, last, types in rows:
        found.setdefault((domain, name), []).append((first, last, types))
    return found


if __name__ == "__main__":
    serve(_list_kernels)
