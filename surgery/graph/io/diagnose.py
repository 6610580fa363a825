"""Say what a file is, when it is not an ONNX model."""

_AGAIN = "Download or export it again."


def not_onnx(name: str, data: bytes) -> str:
    head = data[:512]
    text = head.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if not data:
        return f"{name} is empty. {_AGAIN}"
    if text.startswith(b"version https://git-lfs"):
        return f"{name} is a Git LFS pointer, not the model. Run `git lfs pull` to fetch the model."
    if text.startswith((b"<!doctype html", b"<html", b"<?xml", b"<head")):
        return f"{name} is a web page, not a model. Download the file itself, through the page's raw or download link."
    if head[4:8] == b"TFL3":
        return f"{name} is a TensorFlow Lite model. Convert it to ONNX first, with tf2onnx."
    if head[4:8] == b"ORTM":
        return f"{name} is in ONNX Runtime's .ort format, which cannot be edited. Open the .onnx that it was made from."
    if head[8:10] == b'{"':
        return f"{name} is a safetensors file, which holds weights and no graph. Export the model to ONNX first."
    if head.startswith(b"PK\x03\x04") and b".pkl" not in head and b"archive" not in head:
        return f"{name} is a zip archive, not an ONNX model. Unpack it, or export the model that it holds to ONNX."
    if head.startswith((b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
        return f"{name} is a PyTorch checkpoint or another pickle. Export the model with torch.onnx.export first."
    if head.startswith(b"GGUF"):
        return f"{name} is a GGUF file. Export the model to ONNX first."
    if head.startswith(b"\x89HDF"):
        return f"{name} is an HDF5 file, as Keras writes. Convert it to ONNX first, with tf2onnx."
    if head.startswith(b"\x1f\x8b"):
        return f"{name} is compressed with gzip. Unpack it first."
    if head[:1] == b"\x08" and 1 <= head[1:2].ljust(1, b"\0")[0] <= 32:
        return f"{name} starts like an ONNX model, but is cut off or damaged. {_AGAIN}"
    return f"{name} is not an ONNX model. Pass an .onnx file."
