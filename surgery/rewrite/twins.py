"""Find the values that share a key, at a cost that grows with the edits and not with the model."""

import heapq
from collections.abc import Callable, Hashable

import onnx_ir as ir

from surgery.rewrite.match import Match
from surgery.rewrite.tensor import Tensor
from surgery.rewrite.workspace import Position, Workspace

Key = Callable[[ir.Value], Hashable | None]
_Entry = tuple[Position, int, ir.Value, Hashable]


class _Index:
    def __init__(self, workspace: Workspace, key: Key) -> None:
        self._workspace = workspace
        self._key = key
        self._read = 0  # how much of the workspace's journal
        self._entries: dict[ir.Value, _Entry] = {}
        self._groups: dict[Hashable, list[_Entry]] = {}  # heaps, which may hold outdated entries

    def group(self, value: ir.Value) -> list[_Entry]:
        """The heap that holds a value, with a current entry on top."""
        self._catch_up()
        if (entry := self._entries.get(value)) is None:
            return []
        group = self._groups[entry[3]]
        while not self.current(group[0]):
            heapq.heappop(group)
        return group

    def current(self, entry: _Entry) -> bool:
        return self._entries.get(entry[2]) is entry

    def _catch_up(self) -> None:
        workspace = self._workspace
        for serial in range(self._read, len(workspace.journal)):
            value = workspace.journal[serial]
            if not workspace.holds(value) or (own := self._key(value)) is None:
                self._entries.pop(value, None)
                continue
            node, key, old = value.producer(), (value.graph, own), self._entries.get(value)
            position = () if node is None else workspace.position[node]
            if old is None or old[0] != position or old[3] != key:
                self._entries[value] = (position, serial, value, key)
                heapq.heappush(self._groups.setdefault(key, []), self._entries[value])
        self._read = len(workspace.journal)


def earlier_twin(match: Match, key: Key) -> Tensor | None:
    """The first tensor in the root's graph that has the root's key, unless that is the root. None is no key."""
    workspace, root = match.workspace, match.root.value
    if key not in workspace.memos:
        workspace.memos[key] = _Index(workspace, key)
    index: _Index = workspace.memos[key]
    group = index.group(root)
    if group and group[0][2] is not root:
        return match.tensor(group[0][2])
    # One of the others may have been the first until now, and nothing that it looked at has changed.
    workspace.renewed.update(entry[2] for entry in group[1:] if index.current(entry))
    return None
