"""What a user may pass as `inputs`, in a form that can be read many times: files, folders, tensors and iterators."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import ml_dtypes

from surgery.errors import SurgeryError
from surgery.run.inputs.pictures import SUFFIXES, Pictures, is_picture, size_of
from surgery.run.spool import Spool, Spooled

_MOST_FEEDS = 100_000
_ARRAY_SUFFIXES = (".npy", ".npz")


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_array(value: object) -> bool:
    return _is_tensor(value) or (hasattr(value, "shape") and hasattr(value, "__array__"))


def _is_tensor(value: object) -> bool:
    return hasattr(value, "detach") and hasattr(value, "cpu")


def plain(value: Any) -> Any:
    """The value itself, with a PyTorch tensor as an array."""
    if isinstance(value, Spooled):
        return value()
    if not _is_tensor(value):
        return value
    tensor = value.detach().cpu()
    if str(getattr(tensor, "dtype", "")).endswith("bfloat16"):  # which NumPy lacks
        return tensor.float().numpy().astype(ml_dtypes.bfloat16)
    return tensor.numpy()


def _is_many(value: object) -> bool:
    return isinstance(value, Iterable) and not (isinstance(value, Mapping | str | bytes) or is_array(value))


def repeatable(inputs: Any) -> Any:
    """The inputs as they are, or a list in place of an iterator, which is read once and into a temporary file."""
    if isinstance(inputs, list | tuple) or not _is_many(inputs):
        return inputs
    spool = Spool()

    def stored(value: Any) -> Any:
        return value if is_path(value) or isinstance(value, Pictures) else spool.put(plain(value))

    items = [
        {name: stored(value) for name, value in item.items()} if isinstance(item, Mapping) else stored(item)
        for item in itertools.islice(inputs, _MOST_FEEDS + 1)
    ]
    if len(items) > _MOST_FEEDS:
        raise SurgeryError(
            f"The inputs hold over {_MOST_FEEDS:,} feeds, or never end. Take some with itertools.islice."
        )
    return sorted(items, key=os.fspath) if items and isinstance(inputs, set) and all(map(is_path, items)) else items


def items_of(inputs: Any, how: Pictures | None = None) -> Iterator[tuple[Any, Pictures]]:
    """Each dict, array, file or picture, with the way to treat a picture in it. A folder gives its files."""
    inputs = repeatable(inputs)
    for item in inputs if isinstance(inputs, list | tuple) else [inputs]:
        if isinstance(item, Pictures):
            for picture, steps in items_of(item.source, replace(item, source=None)):
                if not is_picture(plain(picture)):
                    name = picture if isinstance(picture, Path) else f"A {type(plain(picture)).__name__}"
                    raise SurgeryError(f"{name} is no picture, so it cannot be prepared as one. Pass it as it is.")
                yield picture, steps
        elif is_path(item):
            path = Path(os.path.expanduser(item))  # noqa: PTH111
            files = _files_in(path, pictures_only=how is not None) if item and os.path.isdir(path) else [path]  # noqa: PTH112
            yield from ((file, how or Pictures(None)) for file in files)
        else:
            yield item, how or Pictures(None)


def _files_in(folder: Path, *, pictures_only: bool) -> list[Path]:
    """Its pictures and array files in the order of their names, also those in folders below it, but no hidden ones."""

    def refuse(error: OSError) -> None:
        raise SurgeryError(f"Cannot read the folder {error.filename}: {error.strerror}. Check its permissions.")

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    wanted = SUFFIXES if pictures_only else {*SUFFIXES, *_ARRAY_SUFFIXES}
    if not (found := sorted(file for file in files if file.suffix.lower() in wanted)):
        what = "picture" if pictures_only else "picture, .npy or .npz file"
        others = f", only files such as {min(files).name}" if files else ""
        raise SurgeryError(f"The folder {folder} is empty of inputs: it holds no {what}{others}. Give one that does.")
    return found


def names_files(value: Any) -> bool:
    """Whether a value in a feed stands for files or pictures, rather than being the input's value."""
    return is_path(value) or isinstance(value, Pictures) or is_picture(value)


def check_pictures(inputs: Any) -> None:
    """Refuse an empty folder or an unreadable picture, whatever model they are for."""
    for item, _ in items_of(inputs):
        if isinstance(item, Path) and is_picture(item):
            size_of(item, str(item))
