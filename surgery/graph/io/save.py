"""Write a model, holding one weight in memory at a time."""

from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir
from google.protobuf.message import Message

from surgery.errors import SurgeryError
from surgery.graph.io.decode import origin
from surgery.graph.io.encode import describe, embed, encode, stored_tensors
from surgery.graph.weights import SparseWeight

LARGEST_PROTO = 2**31 - 2**26  # protobuf's limit, less room for the graph itself
_PAGE = 2**16  # weights past a megabyte start on this boundary, so that runtimes can map them on any system


def weight_bytes(model: ir.Model) -> int:
    tensors = stored_tensors(model)
    return sum(t.nbytes for t in tensors if t.dtype != ir.DataType.STRING and not isinstance(t, SparseWeight))


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """The whole model as one message, weights included."""
    if (size := weight_bytes(model)) > LARGEST_PROTO:
        raise SurgeryError(
            f"The model's weights take {size / 2**30:.1f} GB, and a ModelProto holds 2 GB at most. "
            "Export it to a file, which keeps the weights beside it."
        )
    return encode(model)


def needs_external_data(model: ir.Model) -> bool:
    return origin(model).external or weight_bytes(model) > LARGEST_PROTO


def save(model: ir.Model, path: Path, *, external: bool | None = None, data_name: str | None = None) -> list[Path]:
    """Write the model and return its files, the model's own first. The write is not atomic.

    The weights go into `data_name` (by default `<name>.data`) beside it if `external` is true; by default, if they
    came from external data or pass protobuf's limit.
    """
    if needs_external_data(model) if external is None else external or weight_bytes(model) > LARGEST_PROTO:
        data_path = path.with_name(data_name or f"{path.name}.data")
        with data_path.open("wb") as data:
            proto = encode(model, lambda into, tensor: _append(data, data_path.name, into, tensor))
        path.write_bytes(proto.SerializeToString())
        return [path, data_path]
    with path.open("wb") as file:
        _stream(model, file)
    return [path]


def _append(file: BinaryIO, location: str, proto: onnx.TensorProto, tensor: ir.TensorProtocol) -> None:
    file.write(bytes(-file.tell() % (_PAGE if tensor.nbytes > 2**20 else 64)))
    describe(proto, tensor)
    proto.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": file.tell(), "length": tensor.nbytes}.items():
        proto.external_data.add(key=key, value=str(value))
    file.write(tensor.tobytes())


def _stream(model: ir.Model, file: BinaryIO) -> None:
    """Write the bytes that protobuf would, splicing in the main graph's weights instead of copying them all first."""
    weights = {name: value.const_value for name, value in model.graph.initializers.items()}
    held: dict[str, ir.TensorProtocol] = {}

    def place(into: onnx.TensorProto, tensor: ir.TensorProtocol) -> None:
        raw = not isinstance(tensor, ir.serde.TensorProtoTensor) or tensor.raw.HasField("raw_data")
        if raw and weights.get(into.name) is tensor and into.name not in held:
            held[into.name] = tensor
            describe(into, tensor)
        else:
            embed(into, tensor)

    proto = encode(model, place)
    pieces: list[bytes | ir.TensorProtocol] = []
    for initializer in proto.graph.initializer:
        if (tensor := held.get(initializer.name)) is None:
            pieces += _field(5, [initializer.SerializeToString()])
        else:
            pieces += _field(5, _spliced(initializer, 9, _field(9, [tensor])))
    graph = _field(7, _spliced(proto.graph, 5, pieces))
    for piece in _spliced(proto, 7, graph):
        file.write(piece if isinstance(piece, bytes) else piece.tobytes())


def _spliced(message: Message, number: int, middle: list[bytes | ir.TensorProtocol]) -> list[bytes | ir.TensorProtocol]:
    """A message's bytes with `middle` in the place of one field, which is cleared."""
    message.ClearField(message.DESCRIPTOR.fields_by_number[number].name)
    after = type(message)()
    after.CopyFrom(message)
    for field, _ in message.ListFields():
        (after if field.number < number else message).ClearField(field.name)
    return [message.SerializeToString(), *middle, after.SerializeToString()]


def _field(number: int, payload: list[bytes | ir.TensorProtocol]) -> list[bytes | ir.TensorProtocol]:
    length = sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in payload)
    header = bytearray([number << 3 | 2])
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return [bytes([*header, length]), *payload]
