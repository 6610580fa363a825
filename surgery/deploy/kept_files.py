"""Refuse an export that asks for a runtime's own files and could not write them."""

from surgery.errors import SurgeryError
from surgery.run.settings import Settings
from surgery.targets.compiler import CompiledTarget
from surgery.targets.target import Target


def check_kept_files(target: Target, settings: Settings, *, parity: bool) -> None:
    if settings.ncnn_files and not (parity and "pnnx" in target.packages):
        raise SurgeryError("ncnn's files are written as they are checked. Choose the target ncnn, and leave parity on.")
    if settings.ncnn_files and target.missing:
        raise SurgeryError(f"Writing ncnn's files takes ncnn and pnnx. Install them with: {target.missing}")
    if settings.engine and not (parity and isinstance(target, CompiledTarget)):
        raise SurgeryError("The engine is built during the check. Choose the target tensorrt, and leave parity on.")
    if settings.engine and target.missing:
        raise SurgeryError(f"Building an engine takes {target.title}. Install it with: {target.missing}")
