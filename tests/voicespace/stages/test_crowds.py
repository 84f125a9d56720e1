import pandas as pd

import voicespace as vs


def notice(caplog):
    said = [line for line in caplog.messages if "may not be" in line]
    caplog.clear()
    return next(iter(said), None)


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
