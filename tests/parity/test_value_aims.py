"""Differences that only rare values show are found, and edits that keep every value pass."""

import pytest

import surgery
from tests.parity.aimed_pairs import OPEN, RIGHT, WRONG


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_edit_fails_in_a_region(name):
    report = surgery.compare(*WRONG[name])
    assert report.verdict == "fail", report.reason
    assert report.to_dict()["first_failure"]


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_edit_passes(name):
    report = surgery.compare(*RIGHT[name])
    assert report.verdict == "pass", report.reason


@pytest.mark.parametrize("name", OPEN)
def test_a_difference_without_effect_stays_open(name):
    report = surgery.compare(*OPEN[name])
    assert report.verdict == "inconclusive", report.reason
    assert "no input reached values" in report.reason
