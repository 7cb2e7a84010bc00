"""A user adds the example's draft to a running network, whose answers stay as they were."""

import pytest
import yaml

from e2e.kube import ROOT, eventually
from e2e.model import TINY

pytestmark = pytest.mark.long


def test_a_draft_guesses_and_changes_no_answer(tiny):
    example = yaml.safe_load((ROOT / "examples/draft.yaml").read_bytes())["spec"]
    example["model"] = example["draft"]["model"] = {"id": TINY}
    answers, executors, scheduler = {tiny.answer()}, tiny.processes("executor"), tiny.leader()

    def has_guessed():
        answers.add(tiny.answer())
        return tiny.metric("din_right_guesses_total") > 0

    tiny.edit(**example)
    tiny.wait_until_replaced(scheduler)
    eventually(has_guessed)
    assert (len(answers), tiny.processes("executor")) == (1, executors)
