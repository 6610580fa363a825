"""Write docs/rules.md from the rules' docstrings: `python -m scripts.rule_reference`."""

from pathlib import Path

from surgery.rules import RULES

PAGE = Path(__file__).parents[1] / "docs" / "rules.md"
INTRODUCTION = """\
# Rules

<!-- Made from the rules' docstrings by `python -m scripts.rule_reference`. -->

Every rule here keeps the model's results, and works inside `If`, `Loop` and `Scan` bodies. A block becomes the standard
op where the opset has it, and otherwise a local function in the domain `surgery`. Some [targets](targets.md) add rules,
and so can [you](own-rules.md).

Whatever the rule, a block is refused, and listed as a near miss, when:

- a tensor inside it is read from outside or is an output of the graph;
- it would bake in a weight that a caller may override;
- its result would change type or shape;
- it would drop an attribute or an optional input that the rule has not read;
- it needs an op that the opset lacks.

Proofs about sizes take two things for granted, which no runtime checks: that inputs' sizes of one name are equal, and
that no input is empty. The parity report lists the first where a step compares such sizes, the second where a new op
would fail on an empty tensor, and whatever else a rule assumes.
"""


def page():
    parts = [INTRODUCTION]
    for heading, grouped in (("Blocks", False), ("Clean-up", True)):
        parts.append(f"## {heading}\n")
        if grouped:
            parts.append(
                "Each of these is one proposal, with the id `<rule>@*`, for all the places where it applies.\n"
            )
        parts += [f"### `{rule.name}`\n\n{rule.doc}\n" for rule in RULES if rule.grouped == grouped]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
