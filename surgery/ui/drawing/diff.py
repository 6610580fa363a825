"""Two graphs as one, with each node marked added, removed or changed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from surgery.ui.drawing.items import Item
from surgery.ui.drawing.order import depth_first, sources_of

if TYPE_CHECKING:  # it brings in the parity packages, which only a diff needs
    from surgery.parity.differences.difference import Difference
    from surgery.ui.drawing.model_diff import ModelDiff, Place

REMOVED = "⟨removed⟩"
_MOST_LINES = 6  # for one box


@dataclass(frozen=True)
class Merger:
    """Merges the boxes of one graph of the new model with those of its counterpart in the old."""

    diff: ModelDiff
    old: Place | None
    new: Place
    shows_spelling: bool  # whether a node that only spells the same thing another way counts as added or removed

    def merge(self, old: Sequence[Item], new: Sequence[Item]) -> list[Item]:
        olds = self._originals(old, new)
        paired = set(olds.values())
        removed = [item for item in old if item not in paired and self._counts(0, item)]
        renamed = {tensor: REMOVED + tensor for item in removed for tensor in item.writes}
        for item, original in olds.items():
            renamed.update(zip(original.writes, item.writes, strict=False))
        merged = []
        for item in removed:
            reads = tuple(renamed[tensor] for tensor in item.reads if tensor in renamed)
            writes = {renamed[tensor]: label for tensor, label in item.writes.items()}
            facts = _marked(item, "removed", self._lines(item, None))
            merged.append(replace(item, id=REMOVED + item.id, reads=reads, writes=writes, facts=facts))
        merged += [self._new_box(item, olds.get(item), renamed) for item in new]
        return [merged[index] for index in depth_first(sources_of(merged))]

    def _new_box(self, item: Item, original: Item | None, renamed: dict[str, str]) -> Item:
        lines = self._lines(original, item)
        if original is None:
            return replace(item, facts=_marked(item, "added", lines)) if self._counts(1, item) else item
        before = (renamed.get(tensor, "") for tensor in original.reads)
        lost = tuple(tensor for tensor in before if tensor.startswith(REMOVED))
        facts = _marked(item, "changed", lines) if lines else item.facts
        return replace(item, reads=lost + item.reads, facts=facts) if lost or lines else item

    def _originals(self, old: Sequence[Item], new: Sequence[Item]) -> dict[Item, Item]:
        if self.old is None:
            return {}
        by_address = {self.old.address(item.node): item for item in old if item.node}
        addresses = {item: self.diff.originals.get(self.new.address(item.node)) for item in new if item.node}
        olds = {item: by_address[address] for item, address in addresses.items() if address in by_address}
        for role in ("input", "output") if self.new.holder else ():  # those of a body go by their order
            ours, theirs = ([item for item in side if item.node is None and item.kind == role] for side in (old, new))
            olds |= zip(theirs, ours, strict=False)
        outer = [item for item in old if item.kind == "outer"]
        for item in (item for item in new if item.kind == "outer"):
            same = (other for other in outer if self.diff.same_tensor(other.facts["tensor"], item.facts["tensor"]))
            if original := next(same, None):
                olds[item] = original
                outer.remove(original)
        paired = set(olds.values())
        free = {(item.id, item.title): item for item in old if item not in paired and not self._differences(0, item)}
        rest = (item for item in new if item not in olds and (item.node is None or not self._differences(1, item)))
        return olds | {item: free[item.id, item.title] for item in rest if (item.id, item.title) in free}

    def _counts(self, side: int, item: Item) -> bool:
        """Whether a box with no counterpart is a difference."""
        return self.shows_spelling or item.kind in ("input", "output") or bool(self._differences(side, item))

    def _differences(self, side: int, item: Item | None) -> list[Difference]:
        place = (self.old, self.new)[side]
        if item is None or item.node is None or place is None:
            return []
        address = place.address(item.node)
        return [*self.diff.own[side].get(address, ()), *self.diff.inner[side].get(address, ())]

    def _lines(self, old: Item | None, new: Item | None) -> list[str]:
        """What differs at a box and inside it, in words."""
        if new and new.node is None:
            return [difference.text for difference in self._at_terminal(new)]
        own: list[Difference] = []
        inner: list[Difference] = []
        for side, (place, item) in enumerate(((self.old, old), (self.new, new))):
            if place and item and item.node:
                own += self.diff.own[side].get(place.address(item.node), ())
                inner += self.diff.inner[side].get(place.address(item.node), ())
        lines = [difference.text for difference in own if difference.change == "changed"]
        if (old and new) or not own:  # all that is inside an added or removed If goes without saying
            lines += map(str, inner)
        lines = list(dict.fromkeys(lines))
        return lines if len(lines) <= _MOST_LINES else [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES:,} more"]

    def _at_terminal(self, item: Item) -> list[Difference]:
        name = item.facts["tensor"]
        if not self.new.holder:
            return [
                each for each in self.diff.of_model if each.subject == name and each.kind not in ("metadata", "opset")
            ]
        outputs = enumerate(self.new.graph.outputs if item.kind == "output" else ())
        subjects = {f"{self.new.part}[{index}]" for index, value in outputs if value.name == name}
        return [each for each in self.diff.own[1].get(self.new.holder, ()) if each.subject in subjects]


def _marked(item: Item, status: str, lines: list[str]) -> dict[str, object]:
    return item.facts | {"status": status} | ({"differences": lines} if lines else {})
