"""What a user has told `ingest` holds until they change it, and stays with the audio that it was about."""

import shutil

import pytest
import soundfile

import voicespace as vs


@pytest.fixture
def ingest(small, tmp_path):
    """Ingests, with a table of these rows if there are any. Returns the speaker of each take by its path."""

    def run(*rows, corpus=small, table="corrections.csv", **options):
        if rows:
            (tmp_path / table).write_text("\n".join(["apply,action,speaker,to,path", *rows]))
            options["corrections"] = tmp_path / table
        features = vs.ingest(corpus, tmp_path / "w", **options)
        paths = (path.removeprefix(f"{tmp_path}/") for path in features.audio_path.values)
        return dict(zip(paths, features.utterance_speaker.values, strict=True))

    return run


@pytest.fixture
def other(corpus, tmp_path):
    """Other people, under the ids and paths of `small`. It sorts before that."""
    for k in range(1, 5):
        labels = shutil.ignore_patterns("*.TextGrid")
        shutil.copytree(corpus / f"s001{k}", tmp_path / f"other/s000{k}", ignore=labels)
    return tmp_path / "other"


@pytest.mark.slow
def test_options_are_remembered_until_reset(ingest, corpus, tmp_path):
    prompts = shutil.copy(corpus / "prompts.tsv", tmp_path / "texts.tsv")
    ingest("yes,merge,s0002,s0001", prompts=prompts, ignore="s0004", sample_rate=6000)
    assert set(ingest(ignore="s0003").values()) == {"s0001"}
    assert (vs.takes(tmp_path / "w").text != "").all()
    assert vs.open_result(tmp_path / "w", "features").attrs["sample_rate"] == 6000
    assert set(ingest(ignore=["", "s0004"]).values()) == set(ingest().values()) == {"s0001", "s0003"}
    prompts.unlink()
    with pytest.raises(vs.InputError, match=r"texts.tsv was given as --prompts before.*--reset"):
        ingest()
    for again in (ingest(reset=True), ingest()):
        assert len(set(again.values())) == 4
    assert (vs.takes(tmp_path / "w").text == "").all()
    assert vs.open_result(tmp_path / "w", "features").attrs["sample_rate"] == 8000


@pytest.mark.slow
def test_tables_add_up_and_a_later_row_changes_an_earlier(ingest, tmp_path):
    ingest("yes,merge,s0002,s0001", "yes,drop,,,s0003/p002.wav", table="monday.csv")
    now = ingest("yes,drop,,,s0004/p001.wav", table="friday.csv")
    assert now["small/s0002/p001.wav"] == "s0001"
    assert not {"small/s0003/p002.wav", "small/s0004/p001.wav"} & now.keys()
    now = ingest("yes,merge,s0002,s0003", "yes,move,,s0004,s0003/p002.wav", "no,drop,,,s0004/p001.wav")
    assert [now[f"small/s000{k}/p001.wav"] for k in (1, 2, 4)] == ["s0001", "s0003", "s0004"]
    assert now["small/s0003/p002.wav"] == "s0004"
    vs.forget(tmp_path / "w", "corrections")
    assert all(path.split("/")[1] == speaker for path, speaker in ingest().items())


@pytest.mark.slow
@pytest.mark.parametrize("table_is_kept", [True, False])
def test_corrections_stay_with_their_corpus(ingest, small, other, tmp_path, table_is_kept):
    ingest("yes,drop,,,s0003/p001.wav", "yes,merge,s0002,s0001", "yes,move,,s0003,s0004/p002.wav")
    if not table_is_kept:
        (tmp_path / "corrections.csv").unlink()
    for _ in range(2):
        now = ingest(corpus=[other, small])
        assert [now.get(f"{name}/s0003/p001.wav") for name in ("other", "small")] == ["other:s0003", None]
        assert [now[f"{name}/s0002/p001.wav"] for name in ("other", "small")] == [
            "other:s0002",
            "small:s0001",
        ]
        assert [now[f"{name}/s0004/p002.wav"] for name in ("other", "small")] == [
            "other:s0004",
            "small:s0003",
        ]
    alone = ingest(corpus=other)
    assert alone == {str(f.relative_to(tmp_path)): f.parent.name for f in other.glob("*/*.wav")}
    assert ingest()["small/s0002/p001.wav"] == "s0001"


@pytest.mark.slow
def test_a_correction_follows_a_new_name_and_spares_a_retake(ingest, small, tmp_path):
    ingest("yes,drop,,,s0003/p001.wav", "yes,drop,,,s0004/p001.wav", "yes,merge,s0002,s0001")
    (small / "s0003").rename(small / "carol")
    (small / "s0002").rename(small / "bob")
    soundfile.write(small / "s0004/p001.wav", soundfile.read(small / "s0004/p001.wav")[0] / 2, 8000)
    assert vs.status(tmp_path / "w").state[0] == "stale"
    now = ingest()
    assert "small/carol/p001.wav" not in now
    assert (now["small/s0004/p001.wav"], now["small/bob/p001.wav"]) == ("s0004", "s0001")


@pytest.mark.slow
def test_deleting_a_dropped_copy_neither_blocks_nor_drops_the_original(ingest, small):
    shutil.copy(small / "s0002/p001.wav", small / "s0003/p001.wav")
    before = ingest("yes,drop,,,s0003/p001.wav")
    assert ingest() == before
    (small / "s0003/p001.wav").unlink()
    assert ingest() == ingest() == before
    assert "small/s0002/p001.wav" in before


@pytest.mark.slow
def test_a_layout_and_a_pattern_replace_each_other(ingest):
    assert len(set(ingest(pattern="{prompt}/{speaker}.*").values())) == 6
    assert len(set(ingest().values())) == 6
    assert len(set(ingest(layout="folders").values())) == 4
