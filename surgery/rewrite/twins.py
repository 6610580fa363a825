"""Find the values that share a key, at a cost that grows with the edits and not with the model."""

import heapq
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from surgery.rewrite.match import Match
from surgery.rewrite.tensor import Tensor
from surgery.rewrite.workspace import Position, Workspace

Key = Callable[[ir.Value], Hashable | None]
_Entry = tuple[Position, int, ir.Value, Hashable]


@dataclass
class _EqualKeys:
    """The values that agree on the keys so far. Its lists may hold outdated entries."""

    members: list[_Entry] = field(default_factory=list)  # a heap
    unsorted: list[_Entry] = field(default_factory=list)  # those whose next key has not been computed yet
    by_key: dict[Hashable, "_EqualKeys"] = field(default_factory=dict)
    of_member: dict[ir.Value, "_EqualKeys"] = field(default_factory=dict)

    def add(self, entry: _Entry, key: Hashable) -> None:
        if key not in self.by_key:
            self.by_key[key] = _EqualKeys()
        group = self.of_member[entry[2]] = self.by_key[key]
        heapq.heappush(group.members, entry)
        group.unsorted.append(entry)


class _Index:
    def __init__(self, workspace: Workspace, keys: Sequence[Key]) -> None:
        self._workspace = workspace
        self._keys = keys
        self._read = 0  # how much of the workspace's journal
        self._entries: dict[ir.Value, _Entry] = {}
        self._all = _EqualKeys()

    def twins(self, value: ir.Value) -> list[_Entry]:
        """A heap of the values that agree with this one, with a current entry on top."""
        self._catch_up()
        if value not in self._entries:
            return []
        group = self._all.of_member[value]
        for key in self._keys[1:]:
            if len(self._trimmed(group)) == 1:
                break
            while group.unsorted:
                if self.current(group.unsorted[-1]):
                    group.add(group.unsorted[-1], key(group.unsorted[-1][2]))
                group.unsorted.pop()
            group = group.of_member[value]
        return self._trimmed(group)

    def current(self, entry: _Entry) -> bool:
        return self._entries.get(entry[2]) is entry

    def _trimmed(self, group: _EqualKeys) -> list[_Entry]:
        while not self.current(group.members[0]):
            heapq.heappop(group.members)
        return group.members

    def _catch_up(self) -> None:
        workspace = self._workspace
        # A node with many inputs is in the journal once for each that changed, and its key costs as many again.
        news: dict[ir.Value, int] = {}
        for serial in range(self._read, len(workspace.journal)):
            news.setdefault(workspace.journal[serial], serial)
        for value, serial in news.items():
            if not workspace.holds(value) or (own := self._keys[0](value)) is None:
                self._entries.pop(value, None)
                continue
            node, key, old = value.producer(), (value.graph, own), self._entries.get(value)
            position = () if node is None else workspace.position[node]
            if old is None or old[0] != position or old[3] != key:
                self._entries[value] = (position, serial, value, key)
                self._all.add(self._entries[value], key)
        self._read = len(workspace.journal)


def earlier_twin(match: Match, *keys: Key) -> Tensor | None:
    """The first tensor in the root's graph that agrees with the root on every key, unless that is the root.

    A value whose first key is None has no twin. Each later key, which must never change for a value, is computed only
    for values that share the earlier ones with another.
    """
    workspace, root = match.workspace, match.root.value
    if keys not in workspace.memos:
        workspace.memos[keys] = _Index(workspace, keys)
    index: _Index = workspace.memos[keys]
    twins = index.twins(root)
    if twins and twins[0][2] is not root:
        return match.tensor(twins[0][2])
    # One of the others may have been the first until now, and nothing that it looked at has changed.
    workspace.renewed.update(entry[2] for entry in twins[1:] if index.current(entry))
    return None
