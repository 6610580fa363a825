"""Open a model from a path, bytes or a ModelProto."""

import os
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from surgery.errors import SurgeryError
from surgery.graph.io.decode import decode, origin
from surgery.graph.io.diagnose import not_onnx
from surgery.graph.schema import DOMAIN, DOMAIN_VERSION
from surgery.graph.shapes.inference import infer

Source = str | os.PathLike[str] | bytes | onnx.ModelProto
_TEXT_ERRORS = (onnx.parser.ParseError, text_format.ParseError, json_format.ParseError, UnicodeError, RuntimeError)


def load(source: Source) -> ir.Model:
    """Return the model, sorted, uniquely named and with its facts proven. The source is never changed."""
    path = None
    if isinstance(source, onnx.ModelProto):
        name, proto = "The ModelProto", onnx.ModelProto()
        proto.CopyFrom(source)
    elif isinstance(source, bytes | bytearray | memoryview):
        name = "The data"
        proto = _parse(name, bytes(source), "")
    elif isinstance(source, str | os.PathLike):
        name, path = os.fspath(source), Path(source).expanduser().absolute()
        proto = _parse(name, _read(name, path), path.suffix)
    else:
        raise SurgeryError(f"A model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}.")
    _check_header(name, proto)
    try:
        model = decode(proto, path)
    except (ir.serde.SerdeError, ValueError, TypeError) as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        reason = str(cause).partition("\n")[0][:200].rstrip(".")
        raise SurgeryError(f"{name} is not a valid ONNX model: {reason}. Export it again.") from error
    infer(model)
    return model


def clone(model: ir.Model) -> ir.Model:
    """A copy that can be edited alone. Weights and types are shared: assign `value.type`, never `value.dtype`."""
    return model.clone()


def source_files(model: ir.Model) -> tuple[Path, ...]:
    """The files that the model came from: its own, then its external data. Empty for a model from memory."""
    return origin(model).files


def _read(name: str, path: Path) -> bytes:
    try:
        if path.is_dir():
            inside = sorted(file.name for file in path.glob("*.onnx"))
            hint = f", such as {inside[0]}" if inside else ""
            raise SurgeryError(f"{name} is a folder. Pass an .onnx file{hint}.")
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size < 2**31:
                return file.read()
            message = not_onnx(name, file.read(512))
            raise SurgeryError(f"{message} (An .onnx file holds 2 GB at most, with larger weights beside it.)")
    except FileNotFoundError:
        raise SurgeryError(f"{name} does not exist. Check the path; it was looked for at {path}.") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise SurgeryError(f"Cannot read {name}: {reason}. Check the path and its permissions.") from error


def _parse(name: str, data: bytes, suffix: str) -> onnx.ModelProto:
    form = onnx.serialization.registry.get_format_from_file_extension(suffix.lower())
    if form not in (None, "protobuf"):
        return _parse_text(name, data, form)
    try:
        proto = onnx.ModelProto.FromString(data)
    except DecodeError:
        raise SurgeryError(not_onnx(name, data)) from None
    if not proto.HasField("graph"):
        raise SurgeryError(not_onnx(name, data))
    return proto


def _parse_text(name: str, data: bytes, form: str) -> onnx.ModelProto:
    try:
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
        if form == "onnxtxt":
            return onnx.parser.parse_model(text)
        return onnx.serialization.registry.get(form).deserialize_proto(text, onnx.ModelProto())
    except _TEXT_ERRORS as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        reason = " ".join(detail.split())[:300].rstrip(".")
        raise SurgeryError(f"{name} is not valid ONNX text: {reason}. Mend it, or pass an .onnx file.") from error


def _check_header(name: str, proto: onnx.ModelProto) -> None:
    if not proto.HasField("graph"):
        raise SurgeryError(f"{name} has no graph. Export the model again.")
    if not proto.opset_import:
        raise SurgeryError(f"{name} names no opset, so it is cut off or older than ONNX 1.0. Export it again.")
    for entry in proto.opset_import:
        if entry.domain == "ai.onnx":
            entry.domain = ""
        if not 0 < entry.version < (2**31 if entry.domain else 1000):
            raise SurgeryError(f"{name} names the opset {entry.version}, which does not exist. Export it again.")
        if entry.domain == DOMAIN and entry.version > DOMAIN_VERSION:
            raise SurgeryError(f"{name} was written by a newer surgery (format {entry.version}). Upgrade surgery.")
