import shutil

import pytest

import voicespace as vs
from voicestore.store.workspace import Workspace


@pytest.mark.parametrize(
    "stray",
    [
        "features (conflicted copy).json",
        "features.sync-conflict-20260101-ABC.json",
        "distances%2Fgmm.sync-conflict-20260101-ABC.json",
        "distances%2Fgmm-LAPTOP.json",
        "selection%2F8 2.json",
        "notes.json",
    ],
)
def test_a_sync_tools_copy_of_a_pointer_is_passed_over(workspace, stray):
    before = vs.status(workspace)
    shutil.copy(workspace / "current/distances%2Fgmm.json", workspace / "current" / stray)
    assert vs.status(workspace).equals(before)


def test_a_damaged_pointer_is_a_state_with_a_cause(workspace):
    (workspace / "current/distances%2Fgmm.json").write_text("{")
    row = vs.status(workspace).set_index("name").loc["distances/gmm"]
    assert (row.state, row.note) == ("damaged", "it names no result")


def test_a_name_of_any_length_has_a_pointer(workspace):
    store, names = Workspace.open(workspace), [f"selection/{'é' * 300}{k}" for k in (1, 2)]
    for name in names:
        store.point(name, store.require("selection/8"))
    assert store.names("selection") == ["selection/8", *names]


def test_a_forgotten_metric_is_no_longer_used(workspace):
    assert vs.forget(workspace, "GMM") == ["distances/gmm"]
    assert "gmm" not in vs.open_result(workspace, "distances").metric
    assert vs.status(workspace).set_index("name").state["selection/8"] == "stale"
    assert "gmm" not in vs.select(workspace, 8, random_lists=100).metric
    assert vs.forget(workspace, "selection") == ["selection/8"]
    with pytest.raises(vs.InputError, match="Did you mean distances/hmm"):
        vs.forget(workspace, "distances/hm")
