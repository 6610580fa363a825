"""Models on the Hugging Face hub, fetched by its own client into its own cache."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, unquote

from surgery.errors import SurgeryError
from surgery.ui.context import Job

_NAME = re.compile(
    r"(?:hf://|(?:https?://)?(?:huggingface|hf)\.co/)?(?P<repository>[\w-][\w.-]*/[\w.-]+)(?:@(?P<at>[^/]+))?"
    r"(?:/(?:blob|resolve|tree)/(?P<revision>[^/]+))?(?:[/:](?P<file>[^?#]*))?(?:[?#].*)?"
)


@dataclass(frozen=True)
class HubFile:
    repository: str
    file: str  # or a folder, which is "" for the whole repository
    revision: str | None

    @classmethod
    def parse(cls, text: str) -> HubFile:
        """Read `owner/repository/path`, or the address of a file's page."""
        if not (found := _NAME.fullmatch(text.strip().strip("\"'"))):
            raise SurgeryError("Name a file as owner/repository/path.onnx, or paste its address on huggingface.co.")
        revision = found["revision"] or found["at"]
        return cls(found["repository"], unquote(found["file"] or "").strip("/"), revision and unquote(revision))

    def __str__(self) -> str:
        at = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return f"{self.repository}{at}/{self.file}".rstrip("/")

    def beside(self, name: str) -> HubFile:
        return replace(self, file=str(PurePosixPath(self.file).parent / name))

    def models(self) -> list[HubFile]:
        """The .onnx files in this folder and below it."""
        with _client(self) as client:
            files = client.list_repo_files(self.repository, revision=self.revision)
        inside = [file for file in files if PurePosixPath(file).is_relative_to(self.file)]
        if not (models := [replace(self, file=file) for file in inside if file.lower().endswith(".onnx")]):
            raise SurgeryError(f"{self} holds no .onnx file. Look for an ONNX export of this model.")
        return models

    def fetch(self, job: Job) -> Path:
        with _client(self) as client:
            bar = _progress_bar(job, PurePosixPath(self.file).name)
            return Path(client.hf_hub_download(self.repository, self.file, revision=self.revision, tqdm_class=bar))


@contextmanager
def _client(wanted: HubFile) -> Iterator[Any]:
    try:
        import huggingface_hub
    except ImportError:
        raise SurgeryError("Fetching from the hub takes its client. Install it: pip install huggingface-hub") from None
    try:
        yield huggingface_hub.HfApi()
    except SurgeryError:
        raise
    except Exception as error:  # The client's errors, and those of its two transports, share no other base.
        reason = " ".join(str(error).split())[:200].rstrip(".")
        raise SurgeryError(
            f"Cannot fetch {wanted}: {reason}. Check the name and the network. A private model takes `hf auth login`."
        ) from error


def _progress_bar(job: Job, name: str) -> type:
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"file": io.StringIO(), "disable": False})

        def update(self, n: float | None = 1) -> None:
            if job.cancel.is_set():
                raise SurgeryError("The download was stopped.")
            super().update(n)
            job.progress(int(self.n), int(self.total or 0), name)

    return Bar
