"""No built-in rule loses an attribute, an input or an output that its cases do not have."""

import pytest

from tests.rules.further_settings import fault, variants
from tests.rules.test_cases import CASES, load

FAMILIES = sorted({name.partition("-")[0] for name in CASES} - {"row_order"})  # no variant of theirs runs


@pytest.mark.parametrize("family", FAMILIES)
def test_each_further_setting_of_each_op_keeps_its_effect(family):
    """Each op's first node in a family stands for the others; the script beside this file tries them all."""
    done, faults = set(), {}
    for name in (name for name in CASES if name.startswith(f"{family}-")):
        for setting, variant in variants(load(CASES[name]), done):
            done.add(setting)
            if reason := fault(variant):
                faults[name, setting] = reason
    assert done
    assert faults == {}
