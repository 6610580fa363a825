"""History, held-back proposals and saved reviews, from the page."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser
FIRST, SECOND = "squeeze-excitation@block1/Mul_output", "squeeze-excitation@block2/Mul_output"


def test_history_lists_every_kind_of_decision_and_undo_names_each(show):
    bench = show()
    bench.press("a", "r")
    bench.wait_for(steps=1, rejected=1)
    rows = bench.tab("History").locator(".decision")
    bench.click("Take back the rejection of Squeeze-excitation")
    bench.wait_for(steps=1)
    calls = [
        "editor.rename('logits', 'scores')",
        "editor.set_opset(17)",
        "editor.set_target('ncnn')",
        "editor.set_strategy('groups')",
        "editor.set_profile({'image': [1, 3, 32, 32]})",
    ]
    bench.ask(f"len([{', '.join(calls)}])")
    expect(rows).to_contain_text(
        ["image", "groups", "ncnn", "17", "scores", "block2/Mul_output", "block2/Mul_output", "block1/Mul_output"]
    )
    notice = bench.root.locator(".notice")
    for words in ("profile", "groups", "ncnn", "17", "Rename", "block2/Mul_output"):
        bench.click("Undo")
        expect(notice).to_contain_text(words)
    expect(bench.button("Undo")).to_have_attribute(
        "title", "Undo the rejection of Squeeze-excitation at block2/Mul_output (u)"
    )
    bench.click("Undo")
    expect(rows).to_have_count(1)
    bench.click("Redo")
    expect(notice).to_have_text("Redid the rejection of Squeeze-excitation at block2/Mul_output")
    assert (bench.ids("steps"), bench.ids("rejected")) == ([FIRST], [SECOND])


def test_a_held_back_proposal_names_its_rejection_and_can_be_approved_alone(show):
    bench = show("models.sibling_linears()")
    bench.root.get_by_role("button", name="Linear 3", exact=True).wait_for()
    bench.ask("editor.reject('linear@q')")
    bench.wait_for(steps=0, rejected=1)
    bench.click("Approve all exact")
    expect(bench.root.locator(".notice")).to_contain_text("held back 1 that")
    expect(bench.root.locator(".notice")).to_contain_text(f"Approved {len(bench.ids('steps'))} proposals")
    expect(bench.button("Approve all exact")).to_have_count(0)
    bench.click("Show")
    expect(bench.selected_row).to_contain_text("You rejected Linear")
    expect(bench.card.locator(".callout.held")).to_contain_text("Linearq")
    expect(bench.graph.locator(".region.held.current").last).to_contain_text("Held back")
    (held,) = bench.ids("proposals")
    bench.click("Approve")
    expect(bench.root.locator(".group.held")).to_have_count(0)
    assert bench.ids("steps")[-1] == held


def test_a_hand_edit_has_a_card_with_both_sides_and_evidence(show):
    bench = show()
    bench.ask("editor.replace('block1/HardSigmoid', 'Sigmoid').id")
    bench.tab("History").locator(".row").click()
    for side, op in (("Before", "HardSigmoid"), ("After", "Sigmoid")):
        expect(bench.card.get_by_role("img", name=side).locator(".kind-activation .title")).to_have_text(op)
    expect(bench.card.locator(".evidence")).to_contain_text(bench.ask("editor.evidence(editor.steps[0]).reason"))


def test_earlier_reviews_are_kept_until_a_discard_is_confirmed_and_each_can_be_restored(show, tmp_path):
    bench = show()
    bench.press("a", "r")
    bench.wait_for(steps=1, rejected=1)
    bench = show()
    bench.click("Approve all Linear")  # before the offer is answered
    bench.wait_for(steps=2)
    expect(bench.root.locator(".offer")).to_contain_text("You made 2 decisions")

    bench = show()
    bench.click("All 2 saved reviews")
    reviews = bench.dialog.get_by_role("listitem")
    expect(reviews).to_contain_text(["2 approvals", "1 approval, 1 rejection"])
    reviews.first.get_by_role("button", name="Discard").click()
    bench.click("Cancel")
    assert len(list(tmp_path.rglob("*.recipe.json"))) == 2
    reviews.first.get_by_role("button", name="Discard").click()
    bench.click("Discard it")
    expect(reviews).to_have_count(1)
    assert len(list(tmp_path.rglob("*.recipe.json"))) == 1
    bench.click("Restore")
    bench.wait_for(steps=1, rejected=1)
    expect(bench.button("Restore them")).to_have_count(0)

    expect(bench.tab("History").locator(".decision").last).to_contain_text("Replay of a recipe")
    bench.click("Undo")
    expect(bench.root.locator(".notice")).to_contain_text("Undid the replay")
    bench.click("List the saved reviews")
    expect(reviews).to_contain_text(["1 approval, 1 rejection"])
