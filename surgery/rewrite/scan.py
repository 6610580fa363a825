"""Keep every rule's matches up to date, trying again only where an edit changed something that a match looked at."""

import heapq
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.graph import DOMAIN
from surgery.rewrite.edit import Edit
from surgery.rewrite.pattern import ANY_INITIALIZER, ANY_NODE
from surgery.rewrite.rule import NearMiss, Rule, attempt
from surgery.rewrite.tensor import anchor, op_name
from surgery.rewrite.workspace import Position, Workspace

_log = logging.getLogger(__name__)
# Past either of these in one sweep, a rule is taken to loop.
_MOST_REPEATS = 50  # at one tensor
_MOST_EDITS_A_TENSOR = 4  # on average
Place = tuple[Rule, ir.Value]


class Scanner:
    def __init__(self, workspace: Workspace, rules: Sequence[Rule]) -> None:
        self.workspace = workspace
        self.rules = {rule.name: rule for rule in rules}
        self.errors: dict[str, str] = {}
        self._by_root: dict[str, list[Rule]] = {}
        for rule in rules:
            for root in rule.pattern.roots:
                self._by_root.setdefault(root, []).append(rule)
        self._stopped: set[Rule] = set()
        workspace.listeners.append(self._changed)
        self.restart()

    def restart(self) -> None:
        """Forget all matches, after a change that did not go through `apply`."""
        self._pending: dict[Rule, set[ir.Value]] = {rule: set() for rule in self.rules.values()}
        self._found: dict[Rule, dict[ir.Value, Edit | NearMiss]] = {rule: {} for rule in self.rules.values()}
        self._saw: dict[ir.Value, list[Place]] = {}
        self._counted: dict[ir.Value, list[Place]] = {}
        self._changed(self.workspace.values.values(), ())

    def findings(self, rule: Rule) -> list[Edit | NearMiss]:
        """All of a rule's edits and near misses, in graph order. The edits describe; `fresh` gives one to apply."""
        self._survey(rule)
        while self._pending[rule] and self._can_match(rule):
            self.fresh(rule, self._pending[rule].pop())
        found = self._found[rule]
        return [found[root] for root in sorted(found, key=self._order)]

    def first(self, rule: Rule) -> Edit | None:
        """A rule's first edit in graph order, at no cost for the places after it."""
        if not self._can_match(rule):
            return None
        roots = filter(self.workspace.holds, {*self._pending[rule], *self._found[rule]})
        outcomes = (self.fresh(rule, root) for root in sorted(roots, key=self._order))
        return next((outcome for outcome in outcomes if isinstance(outcome, Edit)), None)

    def any_edit(self, rule: Rule) -> Edit | None:
        """One of a rule's edits, whichever is cheapest to find."""
        self._survey(rule)
        for root in reversed(list(self._found[rule])):
            if isinstance(outcome := self.at(rule, root), Edit):
                return outcome
        while self._pending[rule] and self._can_match(rule):
            if isinstance(outcome := self.fresh(rule, self._pending[rule].pop()), Edit):
                return outcome
        return None

    def at(self, rule: Rule, root: ir.Value) -> Edit | NearMiss | None:
        """What `findings` has for one tensor. The rule is tried only if that may be out of date."""
        self._survey(rule)
        return self.fresh(rule, root) if root in self._pending[rule] else self._found[rule].get(root)

    def fresh(self, rule: Rule, root: ir.Value) -> Edit | NearMiss | None:
        """Try a rule at one tensor of the model as it is now."""
        workspace = self.workspace
        self._pending[rule].discard(root)
        self._found[rule].pop(root, None)
        if not workspace.holds(root):
            return None
        try:
            outcome = attempt(workspace, rule, root)
        except SurgeryError:
            raise
        except Exception as error:  # a faulty rule, often the user's own, must not stop the others
            _log.debug("the rule %s raised", rule.name, exc_info=True)
            self.errors.setdefault(rule.name, f"The rule {rule.name} raised {error!r} at {root.name}.")
            outcome = None
        self._pending[rule] |= workspace.renewed
        workspace.renewed.clear()
        place = (rule, root)
        if isinstance(outcome, Edit):  # it describes these too, though the rule may not have looked at them
            workspace.seen.update(
                outcome.built.sources.values(), *(n.outputs for n in (*outcome.removed, *outcome.taken))
            )
        for value in workspace.seen:
            if value is not root:
                self._saw.setdefault(value, []).append(place)
        for value in workspace.counted:
            self._counted.setdefault(value, []).append(place)
        if outcome is not None:
            self._found[rule][root] = outcome
        return outcome

    def sweep(self, rule: Rule) -> Iterator[Edit]:
        """Offer a rule's edits in graph order, pass after pass, until none is left. The caller may apply each.

        The order depends only on the model, never on what was scanned before, so a replay gives the same bytes.
        """
        pending = self._pending[rule]
        self._survey(rule)
        pending.update(root for root, outcome in self._found[rule].items() if isinstance(outcome, Edit))
        repeats: Counter[str | None] = Counter()
        last_revision = self.workspace.revision + _MOST_EDITS_A_TENSOR * len(self.workspace.values) + _MOST_REPEATS
        while pending and rule not in self._stopped and self._can_match(rule):
            queue: list[tuple[tuple[Position, str], int, ir.Value]] = []
            later: set[ir.Value] = set()
            reached: tuple[Position, str] = ((), "")
            try:
                while pending or queue:
                    for root in pending:
                        if not self.workspace.holds(root):
                            self._found[rule].pop(root, None)
                        elif (order := self._order(root)) > reached:
                            heapq.heappush(queue, (order, id(root), root))
                        else:
                            later.add(root)
                    pending.clear()
                    if queue:
                        reached, _, root = heapq.heappop(queue)
                        while queue and queue[0][2] is root:
                            heapq.heappop(queue)
                        if isinstance(edit := self.fresh(rule, root), Edit):
                            name = root.name
                            yield edit
                            repeats[name] += self.workspace.revision != edit.revision
                            if repeats[name] > _MOST_REPEATS or self.workspace.revision > last_revision:
                                self.stop(rule)
                                break
            finally:
                pending.update(later, (entry[2] for entry in queue))
            self.workspace.settle()

    def stop(self, rule: Rule) -> None:
        """Leave a rule that never settles out of later sweeps."""
        self._stopped.add(rule)
        self.errors.setdefault(rule.name, f"The rule {rule.name} keeps matching its own result, so it was stopped.")

    def _survey(self, rule: Rule) -> None:
        if rule.survey is not None:
            self._pending[rule].update(rule.survey(self.workspace))

    def _can_match(self, rule: Rule) -> bool:
        return not rule.needs or not rule.needs.isdisjoint(self.workspace.op_types)

    def _order(self, root: ir.Value) -> tuple[Position, str]:
        node = root.producer()
        return (-1,) if node is None else self.workspace.position[node], root.name or ""

    def _changed(self, values: Iterable[ir.Value], recounted: Iterable[ir.Value]) -> None:
        for value in recounted:
            for rule, root in self._counted.pop(value, ()):
                self._pending[rule].add(root)
        for value in values:
            for rule, root in (*self._saw.pop(value, ()), *self._counted.pop(value, ())):
                self._pending[rule].add(root)
            for rule in self._rules_at(value):
                self._pending[rule].add(value)

    def _rules_at(self, value: ir.Value) -> Sequence[Rule]:
        node = value.producer()
        if node is None:
            return () if value.is_graph_input() else self._by_root.get(ANY_INITIALIZER, ())
        if anchor(node) is not value:
            return ()
        op_types = [ANY_NODE, op_name(node)]
        if node.domain == DOMAIN:
            if not self.workspace.holds(value):
                return list(self.rules.values())
            op_types.append(op_name(self.workspace.last_op(node)))
        return [rule for op_type in op_types for rule in self._by_root.get(op_type, ())]
