"""Write the model, its report and its recipe, so that a fault at any moment leaves the old model or the new one.

Everything is first written to a hidden folder beside the target and checked there. New weights never take the name
of a file that is there already, so the one rename of the `.onnx` file switches graph and weights together.
"""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import filecmp
import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, Message

from surgery import graph, targets
from surgery.deploy.kept_files import check_kept_files
from surgery.deploy.staging import staging
from surgery.errors import SurgeryError
from surgery.history.recipe.replay import record
from surgery.history.snapshot import Snapshot
from surgery.parity.report.provenance import ModelInfo
from surgery.parity.report.report import Report
from surgery.run.settings import Settings
from surgery.targets.function_names import hidden_layer_notes, without_op_names

_REPORTS = (".parity.html", ".parity.json")
_FAILED_REPORTS = (".parity.failed.html", ".parity.failed.json")  # beside an earlier model, which keeps its own
_RECIPE = ".recipe.json"


def export(
    snapshot: Snapshot,
    where: str | os.PathLike[str],
    settings: Settings,
    *,
    inline: bool,
    force: bool,
    overwrite: bool,
    parity: bool,
) -> Report:
    model, recipe, target = snapshot.with_model(graph.clone), record(snapshot), targets.load(snapshot.options.target)
    check_kept_files(target, settings, parity=parity)
    sources = graph.source_files(snapshot.original)
    try:
        path = _destination(where, sources, overwrite)
        model = graph.inline(model) if inline and target.limits is None else model  # an own target keeps its plugins
        model = without_op_names(target.finish(model), snapshot.original)
        with staging(path) as folder:
            settings.stop_if_cancelled()
            if settings.progress:
                settings.progress(0, 1, "Writing the model")
            files = _save(model, folder / path.name, path, sources)
            if parity:
                from surgery.deploy.verify import check  # a large import, which an unchecked export does without

                report = check(snapshot, model, files, settings, path)
            else:
                report = _unchecked(snapshot, model, path)
            report = dataclasses.replace(report, notes=[*report.notes, *hidden_layer_notes(model)])
            if written := force or report.verdict != "fail":
                _write(_beside(files[0], _RECIPE), json.dumps(recipe, indent=2, ensure_ascii=False) + "\n")
            else:
                note = f"{path.name} was not written, because parity failed. force=True (--force) writes it anyway."
                if path.exists():
                    note += " The earlier model and its report are as they were."
                report = dataclasses.replace(report, notes=[note, *report.notes])
            suffixes = _FAILED_REPORTS if not written and path.exists() else _REPORTS
            reports = [_beside(files[0], suffix) for suffix in suffixes if parity]
            for file, text in zip(reports, (report.to_html(), report.to_json()) if parity else (), strict=True):
                _write(file, text)
            others = sorted(set(folder.iterdir()) - {*files, *reports})
            if not overwrite and (taken := [file.name for file in others if path.with_name(file.name).exists()]):
                raise SurgeryError(f"{taken[0]} already exists. Choose another name, or allow overwriting.")
            staged = [*files[1:], files[0], *reports, *others] if written else reports
            stale = _own_data(path) if written else []
            settings.stop_if_cancelled()
            _commit(staged, path, stale, sources)
    except OSError as error:
        raise _unwritable(where, error) from error
    order = sorted(staged, key=lambda file: file != files[0])
    return dataclasses.replace(report, files=[path.with_name(file.name) for file in order], written=written)


def check_destination(original: ir.Model, where: str | os.PathLike[str]) -> None:
    """Refuse a path that `export` would refuse, before any long work."""
    try:
        with staging(_destination(where, graph.source_files(original), overwrite=True)):
            pass
    except OSError as error:
        raise _unwritable(where, error) from error


def _unwritable(where: str | os.PathLike[str], error: OSError) -> SurgeryError:
    way_out = "Free some space, or choose" if error.errno == errno.ENOSPC else "Choose"
    return SurgeryError(f"Cannot write {os.fspath(where)}: {error.strerror or error}. {way_out} another folder.")


def _destination(where: object, sources: Sequence[Path], overwrite: bool) -> Path:
    if not isinstance(where, str | os.PathLike) or "\0" in os.fspath(where):
        raise SurgeryError(f"Export takes the path of a file to write, such as 'fused.onnx', not {where!r}.")
    path = Path(os.path.expanduser(where)).absolute()  # noqa: PTH111  (Path's raises on an unknown ~user)
    if path.is_dir() or os.fspath(where).endswith(("/", os.sep)):
        raise SurgeryError(f"{where} is a folder. Give a file's name, such as {path / 'fused.onnx'}.")
    if not path.parent.is_dir():
        raise SurgeryError(f"Cannot write {where}: the folder {path.parent} does not exist. Create it first.")
    if onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower()) not in (None, "protobuf"):
        raise SurgeryError(f"Export writes binary ONNX, and {path.name} would be read as text. End it in .onnx.")
    if path.suffix.lower() == ".ort":
        raise SurgeryError(
            f"Export writes ONNX, and ONNX Runtime would read {path.name} in its own format. End it in .onnx."
        )
    for file in (path, *(_beside(path, suffix) for suffix in (*_REPORTS, _RECIPE))):
        _refuse_to_replace(file, sources)
        if not overwrite and file.exists():
            raise SurgeryError(f"{file} already exists. Choose another name, or allow overwriting.")
    return path


def _refuse_to_replace(file: Path, sources: Sequence[Path]) -> None:
    if _among(file, sources):
        raise SurgeryError(f"{file} belongs to the source model, which is never overwritten. Choose another name.")
    if file.exists() and not file.is_file():
        raise SurgeryError(f"{file} is in the way, and is not a plain file. Move it, or choose another name.")


def _among(file: Path, others: Sequence[Path]) -> bool:
    return any(file == other or (file.exists() and other.exists() and file.samefile(other)) for other in others)


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name((path.stem if path.suffix.lower() == ".onnx" else path.name) + suffix)


def _save(model: ir.Model, staged: Path, path: Path, sources: Sequence[Path]) -> list[Path]:
    """Save the model. If other weights hold the usual name at the destination, these get their hash in theirs."""
    file, *data = graph.save(model, staged)
    usual = path.with_name(data[0].name) if data else None
    if usual is None or not os.path.lexists(usual):
        return [file, *data]
    if usual.is_file() and not _among(usual, sources) and filecmp.cmp(usual, data[0], shallow=False):
        return [file, *data]
    with data[0].open("rb") as weights:
        name = f"{path.name}.{hashlib.file_digest(weights, 'sha256').hexdigest()[:12]}.data"
    proto = onnx.ModelProto.FromString(file.read_bytes())
    for location in _locations(proto):
        location.value = name
    file.write_bytes(proto.SerializeToString())
    return [file, data[0].rename(file.with_name(name))]


def _locations(message: Message) -> Iterator[onnx.StringStringEntryProto]:
    if isinstance(message, onnx.TensorProto):
        yield from (entry for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None and field.message_type.name != "ValueInfoProto":
            for inner in [value] if isinstance(value, Message) else value:
                yield from _locations(inner)


def _own_data(path: Path) -> list[Path]:
    """The data files that an earlier export wrote for the model now at `path`."""
    pattern = re.escape(path.name) + r"(\.[0-9a-f]{12})?\.data"
    candidates = [file for file in path.parent.iterdir() if re.fullmatch(pattern, file.name)]
    with contextlib.suppress(OSError, DecodeError):
        used = (
            {entry.value for entry in _locations(onnx.ModelProto.FromString(path.read_bytes()))} if candidates else ()
        )
        return [file for file in candidates if file.name in used]
    return []


def _unchecked(snapshot: Snapshot, model: ir.Model, path: Path) -> Report:
    models = ModelInfo.of(snapshot.original, ()), ModelInfo.of(model, ())
    return Report("inconclusive", f"{path.name} was written without a parity check.", *models, checked=False)


def _write(file: Path, text: str) -> None:
    file.write_bytes(text.encode(errors="backslashreplace"))


def _switch(model: Path, path: Path, sources: Sequence[Path]) -> None:
    """Put the model in place. What describes the earlier one goes first, so that no fault pairs it with this one."""
    beside = [_beside(path, suffix) for suffix in (*_REPORTS, *_FAILED_REPORTS, _RECIPE)]
    earlier = {file: file.read_bytes() for file in beside if file.is_file() and not _among(file, sources)}
    try:
        for file in earlier:
            file.unlink()
        model.replace(path)
    except OSError:
        for file, content in earlier.items():
            file.write_bytes(content)
        raise


def _commit(staged: Sequence[Path], path: Path, stale: Sequence[Path], sources: Sequence[Path]) -> None:
    """Move the files into place in order, then remove the old model's weights."""
    folder = path.parent
    for file in staged:
        _refuse_to_replace(folder / file.name, sources)
        with file.open("r+b") as written:
            os.fsync(written.fileno())  # a full disk may show only now, and a power cut must not leave an empty file

    def move() -> None:
        for file in staged:
            if file.name == path.name and file.exists():
                _switch(file, path, sources)
            elif file.exists():
                file.replace(folder / file.name)
        for file in stale:
            if all(file.name != new.name for new in staged) and not _among(file, sources):
                with contextlib.suppress(OSError):
                    file.unlink()

    try:
        move()
    except KeyboardInterrupt:
        move()  # only renames are left, and half of them must not be
        raise
