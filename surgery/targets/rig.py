"""Load models in a target's runtime."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir

from surgery import graph
from surgery.errors import SurgeryError
from surgery.parity.report.provenance import runnable_file
from surgery.run.runner import Feed, Runner
from surgery.run.scratch import temporary_folder, temporary_space
from surgery.run.timing.loaded_models import LoadedModels, RuntimeFailedError
from surgery.targets.runtimes import Runtime
from surgery.targets.target import CannotRunError, Job, Target

NOT_RUN = (CannotRunError, RuntimeFailedError)


class Rig:
    """A target's runtime, and a folder for the models that it is given."""

    def __init__(self, target: Target, stage: LoadedModels, folder: Path, threads: int) -> None:
        self.target, self.stage, self.threads = target, stage, threads
        self._folder = folder

    def folder(self) -> Path:
        with temporary_space():
            return Path(tempfile.mkdtemp(dir=self._folder))

    def save(self, model: ir.Model) -> list[Path]:
        file = self.folder() / "model.onnx"
        with temporary_space():
            return graph.save(model, file)

    def deploy(self, model: ir.Model, file: Path, feeds: Sequence[Feed]) -> Runtime:
        """The target's runtime for a finished model and its file."""
        assert self.target.deploy is not None
        return self.target.deploy(Job(model, file, feeds, self.folder(), self.threads, self.stage.runner.check))

    def prepare(self, model: ir.Model, feeds: Sequence[Feed], *, unedited: bool) -> Runtime:
        """The target's runtime for a model that has not had the target's finishing step yet."""
        finished = self.target.finish(graph.clone(model))
        as_it_is = unedited and not model.functions  # then its own file will do, which saves writing it again
        file = runnable_file(model) if as_it_is else None
        return self.deploy(finished, file if file and file.exists() else self.save(finished)[0], feeds)


@contextmanager
def rig(target: Target, runner: Runner, threads: int = 1) -> Iterator[Rig]:
    if target.deploy is None:
        raise SurgeryError(f"surgery cannot run {target.title}, so it cannot time it. Use the report's command.")
    if target.missing:
        raise SurgeryError(f"{target.title} is not installed. Install it with: {target.missing}")
    check_threads(threads)
    with (
        temporary_folder() as folder,
        LoadedModels(runner) as stage,
    ):
        yield Rig(target, stage, folder, threads)


def check_threads(threads: object) -> None:
    if not isinstance(threads, int) or isinstance(threads, bool) or not 1 <= threads <= 1024:
        raise SurgeryError(f"threads must be a whole number from 1 to 1024, not {threads!r}.")
