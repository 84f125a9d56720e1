"""`select -n 10h`."""

import pytest

import voicespace as vs
from tests.support import euclidean
from voicespace.reporting import select as summaries


def select(workspace, n=None, **options):
    chosen = vs.select(workspace, n, random_lists=100, **options)
    members, takes = chosen.speaker.values[chosen.selected.values], vs.takes(workspace)
    seconds = takes.duration[takes.used & takes.speaker.isin(members)].sum()
    assert chosen.total_duration == pytest.approx(seconds)
    return chosen, set(members), seconds


@pytest.mark.slow
@pytest.mark.parametrize("goal", ["cover", "mirror", "worst"])
def test_the_audio_is_within_two_percent_and_so_it_is_with_any_reserve(workspace, goal):
    chosen, members, seconds = select(workspace, "4 min", goal=goal, match="sex", exclude="s0001")
    assert seconds == pytest.approx(240, rel=0.02)
    assert (chosen.attrs["name"], "s0001" in members) == ("selection/4min", False)
    assert f"They have {seconds / 60:.1f} minutes of audio." in summaries.select(chosen).answer
    own = vs.takes(workspace).query("used").groupby("speaker").duration.sum()
    reserves = chosen.reserve.to_series().loc[lambda each: each != ""]
    after = seconds - own[reserves.index.get_level_values(0)].values + own[reserves].values
    assert len(after) > 0
    assert after == pytest.approx(240, rel=0.02)


@pytest.mark.slow
def test_a_kept_list_keeps_its_length_and_all_who_can_stay(workspace):
    _, first, _ = select(workspace, "5min", name="wave")
    assert select(workspace, keep="wave")[1] == first
    _, later, seconds = select(workspace, keep="wave", exclude=[min(first)])
    assert first - later == {min(first)}
    assert seconds == pytest.approx(300, rel=0.02)
    _, more, seconds = select(workspace, "0.15h", keep="wave")
    assert first < more
    assert seconds == pytest.approx(540, rel=0.02)


@pytest.mark.slow
def test_a_length_that_whole_speakers_cannot_make_is_neared_and_said(workspace):
    own = vs.takes(workspace).groupby("speaker").duration.sum()
    chosen, members, _ = select(workspace, f"{0.9 * own.min() / 60:.3f}min")
    assert own[list(members)].item() <= 1.05 * own.min()
    assert "Whole speakers cannot make" in summaries.select(chosen).answer[2]


@pytest.mark.parametrize(
    ("n", "options", "message"),
    [
        ("10h", {}, r"have \d+\.\d minutes of audio in all"),
        ("10x", {}, "or one length such as 10h"),
        (["1h", "2h"], {}, "or one length"),
        ("1min", {"cost": "age", "budget": 100}, "not both"),
        ("1min", {"include": ["s0001"], "exclude": ["s0001"]}, "including s0001; excluding s0001"),
    ],
)
def test_a_length_that_cannot_be_had_is_refused(study, n, options, message):
    with pytest.raises(vs.InputError, match=message):
        vs.select(study, n, **options)


def test_a_length_needs_audio():
    with pytest.raises(vs.InputError, match="needs a corpus"):
        vs.select(euclidean(5), "1h")
