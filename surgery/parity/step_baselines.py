"""Which feeds the model gets after each step, since edits change its inputs."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.parity.chain import carried_forward
from surgery.rewrite.profile import Profile, origins
from surgery.rewrite.step import Step
from surgery.run.baseline import Baseline
from surgery.run.failure import Failure
from surgery.run.inputs.given import Inputs, Point, Shapes, checked_feeds, checked_points
from surgery.run.program import Program
from surgery.run.reading import read
from surgery.run.runner import Feed, Runner


@dataclass(frozen=True)
class ModelHistory:
    """The steps that were made, and the model after each."""

    base: ir.Model  # the original at the chosen opset
    steps: Sequence[Step]
    after: Callable[[int], Program]  # the model after that many steps
    current: Callable[[bool], Program]  # the model after all of them, with its functions inlined or not

    def renames(self, count: int) -> dict[str, str]:
        """For each tensor that the first `count` steps renamed, its name in the original."""
        return origins(self.steps[:count])


def ends_stretch(step: Step) -> bool:
    """Whether a tensor's name may stand for other values after this step, so that earlier captures no longer apply."""
    return step.by_hand or not (step.exact and step.changes)


class StepBaselines:
    """Makes the baselines for histories of one model, and keeps those on the user's inputs. It is not thread-safe."""

    def __init__(
        self, original: ir.Model, profile: Profile, inputs: Inputs | None, inputs_after: frozenset[str], seed: int
    ) -> None:
        self.original, self.profile, self.inputs, self.seed = original, profile, inputs, seed
        self.inputs_after = inputs_after  # the ids of the steps that had converted an input when they were given
        self.program = read(original)
        self._root: Baseline | None = None  # on the user's inputs
        self._bare_root: Baseline | None = None  # without them
        self._last_home: tuple[dict[int, Step], tuple[int, Baseline]] | None = None

    @property
    def lacked_resources(self) -> bool:
        """Whether the original lacked memory or time, so that a later check should try again."""
        return any(root is not None and root.lacked_resources for root in (self._root, self._bare_root))

    def root(self, history: ModelHistory) -> Baseline:
        """The original as a baseline. The user's inputs are left out if they are for the model after some edit."""
        count, baseline = self._home(history)
        if count and self._bare_root is None:
            self._bare_root = Baseline(self.program, [], {}, self.seed)
        return self._bare_root if count and self._bare_root else baseline

    def _home(self, history: ModelHistory) -> tuple[int, Baseline]:
        """After how many steps the model is the one that the user's inputs are for, and that model on them.

        It is the model that there was when they were given, else the original, else the latest that they fit.
        """
        edits = {count: step for count, step in enumerate(history.steps, 1) if ends_stretch(step)}
        if self._last_home is None or self._last_home[0] != edits:
            self._last_home = edits, self._first_fit(history, edits)
        return self._last_home[1]

    def _first_fit(self, history: ModelHistory, edits: Mapping[int, Step]) -> tuple[int, Baseline]:
        then = max((count for count, step in edits.items() if step.id in self.inputs_after), default=0)
        refusals: dict[int, SurgeryError] = {}
        for count in dict.fromkeys([then if self.inputs is not None else 0, 0, *reversed(list(edits))]):
            try:
                if count:
                    program = history.after(count)
                    return count, Baseline(program, *self._given(program, history.renames(count)), self.seed)
                self._root = self._root or Baseline(self.program, *self._given(self.program, {}), self.seed)
            except SurgeryError as refusal:
                refusals[count] = refusal
            else:
                return 0, self._root
        raise refusals[max(refusals)]

    def _given(self, program: Program, renamed: Mapping[str, str]) -> tuple[Sequence[Feed], dict[str, Point]]:
        return checked_feeds(program, self.inputs), checked_points(program, self._shapes(program, renamed))

    def _shapes(self, program: Program, renamed: Mapping[str, str]) -> Shapes | None:
        inputs = {name: program.shapes.get(name) for name in program.inputs}
        shapes: Shapes | None = self.profile.shapes_for(inputs, renamed)
        return shapes

    def baseline(self, runner: Runner, history: ModelHistory, program: Program, count: int) -> Baseline:
        """A baseline for `program`, which has the inputs that the model has after `count` steps."""
        root = self.root(history)
        if program is root.program:
            return root
        renamed = history.renames(count)
        start, home = self._home(history)
        converted = any(step.converts_inputs for step in history.steps[min(start, count) : max(start, count)])
        if start <= count:
            root = home
        steps = history.steps[start if root is home else 0 : count]
        earlier = origins(steps)
        sources = {name: earlier.get(name, name) for name in program.inputs}
        shapes, cut = self._shapes(program, renamed) or {}, not root.program.fed.issuperset(sources.values())

        def as_given() -> Baseline:
            return Baseline(program, *self._given(program, renamed), self.seed)

        def as_captured() -> Baseline:
            """An input that a cut made gets the values that the uncut model has there. The feed to time comes first."""
            capture, trials = root.capture(runner), root.trials(runner)
            capture.fetch(runner, sources.values())
            values = {name: capture.get(source) for name, source in sources.items()}
            order = sorted(range(len(trials.runs)), key=lambda i: trials.runs[i].source not in ("given", "opt-shape"))
            held = [{name: got[i] for name, got in values.items() if i in got} for i in order]
            further = _tensors_on(runner, root.program, sources, trials.rest)
            feeds = (
                {name: carried_forward(x, sources[name], steps) for name, x in feed.items()}
                for feed in itertools.chain(held, further)
            )
            with contextlib.closing(further):
                return Baseline(program, checked_feeds(program, feeds if trials.rest else list(feeds)), {}, self.seed)

        def at_shapes() -> Baseline:
            return Baseline(program, [], checked_points(program, shapes), self.seed)

        whole = bool(shapes) and len(shapes) == len(self.profile.given)
        ways = [as_given] if (whole if self.inputs is None else not converted) else []
        ways += [as_captured] if root.given or self.profile.given or cut else []
        if cut and root.given:  # an array without a name may happen to fit a tensor that it was not meant for
            ways.reverse()
        for make in (*ways, *([at_shapes] if shapes else [])):
            with contextlib.suppress(SurgeryError):
                (baseline := make()).trials(runner)
                return baseline
        return Baseline(program, [], {}, self.seed)


def _tensors_on(
    runner: Runner, program: Program, sources: Mapping[str, str], feeds: Sequence[Feed]
) -> Generator[Feed, None, None]:
    """The tensors that `sources` maps to, under its keys, on each of the feeds."""
    sources = {name: source for name, source in sources.items() if source in program.fed or source in program.producers}
    inner = [name for name in dict.fromkeys(sources.values()) if name not in program.fed]
    with contextlib.ExitStack() as stack:
        part = program.reaching(inner, program.inputs)
        run = stack.enter_context(runner.session(part)) if inner and feeds else None
        for feed in feeds:
            if isinstance(found := run(feed) if run else {}, Failure):
                raise SurgeryError(f"The original does not run on one of the inputs: {found}.")
            yield {name: (feed | found)[source] for name, source in sources.items()}
