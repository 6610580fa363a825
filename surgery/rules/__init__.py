"""The built-in rules, one family a file."""

from surgery.rewrite import Rule
from surgery.rules.linear import linear

# The order in which `approve_all` tries them: clean-up, then larger blocks before the smaller ones inside them.
RULES: tuple[Rule, ...] = (linear,)
