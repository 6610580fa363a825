"""What an Editor is opened with, checked once."""

import functools
import importlib.metadata
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from surgery import targets
from surgery.errors import SurgeryError
from surgery.rewrite import Rule
from surgery.rules import RULES
from surgery.text import choose

if TYPE_CHECKING:
    from surgery.rules.taught.block import Block

ENTRY_POINTS = "surgery.rules"
STRATEGIES = ("patterns", "groups")


@dataclass(frozen=True)
class Options:
    """The choices that shape the base model and the proposals. Changing one replays the history."""

    opset: int | None = None
    target: targets.Choice = "onnx"
    strategy: str = "patterns"
    own_rules: tuple[Rule, ...] = ()
    blocks: "tuple[Block, ...]" = ()  # those that the user has taught by example
    first_target: targets.Choice | None = field(default=None, compare=False)  # stays when another is chosen

    def __post_init__(self) -> None:
        object.__setattr__(self, "target", targets.chosen(self.target))
        object.__setattr__(self, "first_target", self.first_target or self.target)
        choose("strategy", self.strategy, STRATEGIES)
        for given in self.own_rules:
            if not isinstance(given, Rule):
                raise SurgeryError(f"{given!r} is not a rule. Decorate the function with @surgery.rule(pattern).")

    def opset_for(self, own: int) -> int:
        """The opset to edit a model at, whose file has its `own`."""
        highest = targets.load(self.target).default_opset_at_most
        return min(own, highest or own) if self.opset is None else self.opset

    def rules(self) -> list[Rule]:
        """The user's rules go first, and take the place of any other with the same name."""
        target = targets.load(self.target)
        variants = {rule.name: rule for rule in target.rules}
        built_in = [variants.get(rule.name, rule) for rule in RULES if rule.name not in target.withheld_rules]
        chosen: dict[str, Rule] = {}
        own = [replace(rule, own=True) for rule in (*self.own_rules, *self._taught(), *_installed_rules())]
        for rule in (*own, *built_in, *target.rules, *self._grouping()):
            chosen.setdefault(rule.name, rule)
        return list(chosen.values())

    def exact_rules(self, names: str | Iterable[str] | None) -> list[Rule]:
        """Of one rule, several or all, those that leave results as they are, in the order of `rules`."""
        return [rule for rule in self.named_rules(names) if rule.exact]

    def named_rules(self, names: str | Iterable[str] | None) -> list[Rule]:
        """One rule, several or all, in the order of `rules`."""
        rules = {rule.name: rule for rule in self.rules()}
        if names is None:
            return list(rules.values())
        given = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        for name in given:
            if not isinstance(name, str):
                raise SurgeryError(
                    f"Give a rule's name or a list of names, not a {type(name).__name__}. "
                    "For proposals, call `editor.approve`."
                )
            choose("rule", name, list(rules))
        return [rule for name, rule in rules.items() if name in given]

    def _taught(self) -> list[Rule]:
        if not self.blocks:
            return []
        from surgery.rules.taught.matching import rule_for

        return [rule_for(block) for block in self.blocks]

    def _grouping(self) -> list[Rule]:
        if self.strategy != "groups":
            return []
        from surgery.rules.groups.fusion_group import fusion_group

        return [fusion_group]


@functools.lru_cache(maxsize=1)
def _entry_points(search_path: tuple[str, ...]) -> list[importlib.metadata.EntryPoint]:
    """Reading every installed package's metadata would take most of an undo's time."""
    return sorted(importlib.metadata.entry_points(group=ENTRY_POINTS), key=lambda entry: entry.name)


def _installed_rules() -> Iterable[Rule]:
    for entry in _entry_points(tuple(sys.path)):
        try:
            loaded = entry.load()
            rules = [loaded] if isinstance(loaded, Rule) else list(loaded)
            if not all(isinstance(rule, Rule) for rule in rules):
                raise TypeError("it is neither a rule nor a list of rules")
        except Exception as error:  # another package's fault must not stop ours
            warnings.warn(f"The rules {entry.name} ({entry.value}) were left out: {error!r}", stacklevel=2)
        else:
            yield from rules
