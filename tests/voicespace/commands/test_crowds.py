import numpy as np
import pandas as pd
import pytest

import voicespace as vs
from voicespace import commands
from voicespace.data.corpus import Corpus
from voicespace.data.crowds import require_people
from voicespace.identity.crowds import Cues, find_text_ids
from voicestore.store.workspace import Workspace


def notice(caplog):
    said = [line for line in caplog.messages if "may not be" in line]
    caplog.clear()
    return next(iter(said), None)


@pytest.mark.slow
def test_folders_named_for_languages_are_doubted_and_the_offered_pattern_mends_them(data, tmp_path, caplog):
    people = pd.read_csv(data / "accents/speakers.csv").groupby("native_language").head(8)[:24]
    for k, (speaker, language) in enumerate(zip(people.speaker, people.native_language, strict=True)):
        (tmp_path / "corpus" / language).mkdir(parents=True, exist_ok=True)
        file = tmp_path / "corpus" / language / f"{language}_{k:03}.opus"
        file.symlink_to(data / "accents" / speaker / "stella.opus")
    vs.ingest(tmp_path / "corpus", tmp_path / "work", pattern="{speaker}/{prompt}")
    said = notice(caplog)
    assert said.startswith("arabic, dutch, english may not be speakers")
    pattern = said.partition("--pattern '")[2].partition("'")[0]
    assert vs.ingest(tmp_path / "corpus", tmp_path / "work", pattern=pattern).sizes["speaker"] == 24
    assert notice(caplog) is None


def test_a_placeholder_is_doubted_and_the_people_beside_it_are_not(data, tmp_path, caplog):
    files = sorted((data / "crema-d/audio").glob("*.flac"))
    people = sorted({file.name[:4] for file in files})[::12]
    named = [file for file in files if file.name[:4] in people]
    takes = pd.DataFrame(
        {"path": named + [file for file in files if file not in named][::61], "speaker": "misc"}
    )
    takes.loc[: len(named) - 1, "speaker"] = [file.name[:4] for file in named]
    takes.to_csv(tmp_path / "manifest.csv", index=False)
    vs.ingest(tmp_path / "manifest.csv", tmp_path / "work")
    assert notice(caplog).startswith("misc may not be one speaker")
    require_people(Corpus.open(Workspace.open(tmp_path / "work")), [])


def keyword_corpus(data, folder, name):
    """Link the takes of ten people into a folder for each word. `name` is a format for the files' names."""
    files = pd.DataFrame({"path": sorted((data / "speech-commands").glob("*/*_nohash_*"))})
    files["word"] = [f"say{path.parent.name}" for path in files.path]
    files["person"] = [path.name.partition("_")[0] for path in files.path]
    files["repeat"] = files.groupby(["person", "word"]).cumcount()
    files = files[files.repeat < 2]
    for row in files[files.person.isin(files.person.value_counts().index[:10])].itertuples():
        (folder / row.word).mkdir(parents=True, exist_ok=True)
        (folder / row.word / f"{name.format(**row._asdict())}.flac").symlink_to(row.path)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", ["{person}_NO_{repeat}", "{word}-{repeat}-{person}"])
def test_word_folders_are_refused_and_the_offered_pattern_finds_the_people(data, tmp_path, name, caplog):
    corpus, work = keyword_corpus(data, tmp_path / "corpus", name), tmp_path / "work"
    words = vs.ingest(corpus, work).speaker.values.tolist()
    assert "same words in different voices" in notice(caplog)
    with pytest.raises(vs.InputError, match=r"gives 10 speakers.*split --trust-ids") as refusal:
        require_people(Corpus.open(Workspace.open(work)), words[:2])
    require_people(Corpus.open(Workspace.open(work)), words)

    pattern = str(refusal.value).partition("--pattern '")[2].partition("'")[0]
    features = vs.ingest(corpus, work, pattern=pattern)
    assert features.sizes["speaker"] == 10
    assert set(features.utterance_prompt.values) == set(words)
    assert notice(caplog) is None
    vs.ingest(corpus, work, pattern="{speaker}/{prompt}")
    require_people(Corpus.open(Workspace.open(work)), [])


@pytest.mark.slow
def test_audit_fails_a_split_of_words_even_if_the_names_tell_nothing(data, tmp_path):
    corpus = keyword_corpus(data, tmp_path / "corpus", "{Index}")
    words = sorted(folder.name for folder in corpus.iterdir())
    table = pd.DataFrame({"speaker": words, "part": ["train", "test"] * 5})
    table.to_csv(corpus / "speakers.csv", index=False)
    vs.ingest(corpus, tmp_path / "work")
    audit = vs.audit(tmp_path / "work", split="part")
    summary = commands.summariser("audit")(audit)
    assert summary.status == 3
    assert "its ids are not people" in summary.answer[0]
    assert "--pattern" not in summary.answer[0]
    assert sorted(audit.leak_item.values[audit.leak_kind.values == "crowd"]) == words


def test_people_who_all_say_one_word_are_people(data, tmp_path, caplog):
    files = sorted((data / "speech-commands/stop").glob("*_nohash_*"))
    takes = pd.DataFrame({"path": map(str, files), "speaker": [file.name[:8] for file in files]})
    vs.ingest(takes, tmp_path / "work")
    assert notice(caplog) is None


def test_file_names_reveal_words_whose_takes_have_no_background():
    words, people = (Cues(*np.tile(cues, (5, 1)).T) for cues in ([0.9, 0.72, 0.7], [0.55, 0.85, 0.6]))
    assert not find_text_ids(words).any()
    assert find_text_ids(words, people).all()
    assert not find_text_ids(people, words).any()
