"""The Editor's calls about where the model will run: targets, shape profiles and latency."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from surgery import graph
from surgery.analysis.obstacles import obstacles
from surgery.history.options import STRATEGIES
from surgery.history.session import Session
from surgery.run.settings import Progress, Settings

if TYPE_CHECKING:
    from surgery.analysis.ranges import ShapeRanges
    from surgery.deploy.tuning import Tuning
    from surgery.editor import Editor
    from surgery.rewrite.step import Step
    from surgery.run.timing.latency import Latency
    from surgery.run.timing.node_times import NodeTimes
    from surgery.targets.target import Obstacle


class Deploying:
    _structure: tuple[int, str] = (-1, "")
    _ranges: ShapeRanges | None = None
    _tuned_out: frozenset[str] = frozenset()  # the proposals that tuning, not the user, has rejected

    @property
    def _editor(self) -> Editor:
        return cast("Editor", self)

    def set_target(self, target: str) -> list[Step]:
        """Replay the steps for another target. Returns those that no longer apply, which are dropped."""
        return self._editor._set_options(replace(self._editor._session.options, target=target))

    def set_strategy(self, strategy: str) -> list[Step]:
        """Switch between "patterns" and "groups". Returns the steps that no longer apply, which are dropped."""
        return self._editor._set_options(replace(self._editor._session.options, strategy=strategy))

    @property
    def obstacles(self) -> list[Obstacle]:
        """The nodes that the target cannot run or would approximate, each with its reason and remedy."""
        with self._editor._lock:
            return obstacles(self._editor._session.workspace)

    def compare_strategies(self) -> dict[str, dict[str, int]]:
        """For each strategy, the ops, functions and groups that approving everything would leave."""
        from surgery.rules.recognise.op_kinds import is_group

        with self._editor._lock:
            now = self._editor._session
            base, options, decisions = now.base, now.options, list(now.decisions)
        found = {}
        for strategy in STRATEGIES:
            session = Session(base, replace(options, strategy=strategy), decisions)
            session.approve_all([rule for rule in session.scanner.rules.values() if rule.exact], 0, lambda step: None)
            model = session.workspace.model
            calls = [node.op_type for node in graph.all_nodes(model.graph) if node.domain == graph.DOMAIN]
            counts = graph.count_ops(model), len(model.functions), sum(map(is_group, calls))
            found[strategy] = dict(zip(("ops", "functions", "groups"), counts, strict=True))
        return found

    def set_profile(
        self, shapes: Any, *, progress: Progress | None = None, cancel: threading.Event | None = None
    ) -> None:
        """Give each input one shape or `[min, opt, max]`, or None for no profile. The model is run at each point."""
        from surgery.deploy import profiles

        profiles.set_profile(self._editor, shapes, Settings(progress=progress, cancel=cancel))

    def profile_from(
        self, inputs: Any, *, progress: Progress | None = None, cancel: threading.Event | None = None
    ) -> dict[str, list[tuple[int, ...]]]:
        """Set the profile that spans these real feeds, and return it."""
        from surgery.deploy import profiles

        profile = profiles.spanning(self._editor, inputs)
        self.set_profile(profile, progress=progress, cancel=cancel)
        return profile

    @property
    def ranges(self) -> ShapeRanges | None:
        """Every tensor's smallest and largest shape, once collected; `.stale` if the model has changed since."""
        return self._ranges

    def collect_ranges(self, *, progress: Progress | None = None, cancel: threading.Event | None = None) -> ShapeRanges:
        """Run the model on the profile's points and the given feeds, and note every tensor's shape."""
        from surgery.deploy import profiles

        found = profiles.collect(self._editor, Settings(progress=progress, cancel=cancel))
        self._ranges = found.following(self._current_structure)
        return self._ranges

    def load_ranges(self, path: str | os.PathLike[str]) -> ShapeRanges:
        """Take the ranges from an export's `.shapes.json`. They are `stale` unless this is the same model."""
        from surgery.analysis.ranges import ShapeRanges

        self._ranges = ShapeRanges.read(path).following(self._current_structure)
        return self._ranges

    def _current_structure(self) -> str:
        from surgery.analysis.ranges import structure_of

        editor = self._editor
        with editor._lock:
            if self._structure[0] != editor._revision:
                self._structure = editor._revision, structure_of(editor._model)
            return self._structure[1]

    def bench(
        self,
        *,
        threads: int = 1,
        seconds: float = 3,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Latency:
        """Time the original and the edited model on the target."""
        from surgery.deploy import timing

        return timing.before_and_after(self._editor, threads, seconds, Settings(progress=progress, cancel=cancel))

    def time_nodes(
        self,
        *,
        optimize: bool = True,
        threads: int = 1,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> NodeTimes:
        """Each node's time in ONNX Runtime, with or without its own graph optimisation."""
        from surgery.deploy import timing

        return timing.node_times(self._editor, optimize, threads, Settings(progress=progress, cancel=cancel))

    def tune(
        self,
        budget: float = 60,
        *,
        rules: Iterable[str] | None = None,
        threads: int = 1,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Tuning:
        """Measure families of exact rewrites on and off on the target, and keep the fastest that passes parity.

        It approves what it keeps, and takes back and rejects what it leaves out. `rules` limits what it may touch.
        No new trial starts that would end after `budget` seconds.
        """
        from surgery.deploy.tuning import tune

        return tune(self._editor, budget, rules, threads, Settings(progress=progress, cancel=cancel))
