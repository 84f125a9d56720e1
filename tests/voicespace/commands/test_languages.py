"""A take's language comes from its listing or from `ingest --language`, in any spelling."""

import shutil

import pandas as pd
import pytest

import voicespace as vs
from voicespace.data.corpus import closest_language, language_code


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    corpus = tmp_path_factory.mktemp("languages") / "corpus"
    vs.synth(corpus, speakers=2, prompts=2)
    paths = sorted(corpus.rglob("*.wav"))
    return pd.DataFrame({"path": map(str, paths), "speaker": [path.parent.name for path in paths]})


@pytest.mark.parametrize("spelling", ["fr", "fra", "fre", "fr-FR", "fr_FR", "FR", "French", "français"])
def test_every_spelling_finds_a_programs_own_name(spelling):
    assert closest_language(spelling, ["en", "fr-be", "fr", "de"]) == "fr"


def test_a_region_is_kept_and_another_language_never_stands_in():
    assert closest_language("pt_BR", ["pt", "pt-br"]) == "pt-br"
    assert closest_language("zh-TW", ["yue", "cmn"]) == "cmn"
    assert closest_language("nb-NO", ["da", "nn", "no"]) == "no"
    assert closest_language("Afrikaans", ["nl", "en"]) is None
    assert [language_code(name) for name in ("", "und", "xx", "12")] == [""] * 4


@pytest.mark.slow
def test_the_listing_decides_and_the_remembered_option_fills_in(listing, tmp_path, tmp_path_factory):
    listing = listing.assign(lang=["French", "deu", "", "pt_BR"])
    vs.ingest(listing, tmp_path)
    assert vs.takes(tmp_path).language.tolist() == ["fr", "de", "", "pt-BR"]
    vs.ingest(listing, tmp_path, language="Welsh")
    vs.ingest(listing, tmp_path)
    assert vs.takes(tmp_path).language.tolist() == ["fr", "de", "cy", "pt-BR"]
    vs.ingest(listing.drop(columns="lang"), tmp_path)
    assert set(vs.takes(tmp_path).language) == {"cy"}
    vs.export(tmp_path, output=tmp_path_factory.mktemp("export"))
    vs.ingest(listing.assign(locale=["eu", "eu", "tr", "tr"], lang=""), tmp_path)
    assert vs.takes(tmp_path).language.tolist() == ["eu", "eu", "tr", "tr"]
    with pytest.raises(vs.InputError, match=r"--language.*such as fr"):
        vs.ingest(listing, tmp_path, language="xx")


def test_multilingual_librispeech_names_its_language_in_its_folder(listing, tmp_path):
    for number, path in enumerate(listing.path):
        folder = tmp_path / f"mls_polish_opus/dev/audio/{number}/7"
        folder.mkdir(parents=True)
        shutil.copy(path, folder / f"{number}_7_000000.wav")
    vs.ingest(tmp_path / "mls_polish_opus/dev", tmp_path / "study")
    assert set(vs.takes(tmp_path / "study").language) == {"pl"}


@pytest.mark.slow
def test_whisper_uses_each_takes_language_and_says_what_it_guessed(data, tmp_path):
    tables = []
    for folder, language in {"fr": "", "ru": "Russian", "tr": "tur", "eu": "Kabyle"}.items():
        table = pd.read_csv(data / f"common-voice/{folder}/validated.tsv", sep="\t", quoting=3).head(2)
        paths = [str(data / f"common-voice/{folder}/clips/{name}") for name in table.path]
        tables.append(
            pd.DataFrame({"path": paths, "speaker": folder, "text": table.sentence, "lang": language})
        )
    vs.ingest(pd.concat(tables, ignore_index=True), tmp_path)
    found = vs.check(tmp_path, recogniser="openai/whisper-tiny")
    used = vs.open_result(tmp_path, "transcripts").language.values.tolist()
    assert used == ["", "", "fr", "fr", "ru", "ru", "tr", "tr"]
    assert "guessed fr for the 2 takes" in found.attrs["languages"]
    assert "cannot check these languages: kab (2 takes)" in found.attrs["languages"]
    assert not any(why.startswith("another text") for why in found.retake_reason.values)
    assert "guessed" not in vs.check(tmp_path, language="fr_FR").attrs["languages"]
