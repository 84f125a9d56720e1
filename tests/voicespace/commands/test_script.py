"""`script`, from files of sentences to the prompts that `ingest` reads."""

import lzma
import shutil
import sys
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import voicespace as vs
from tests.support import cli
from voicespace.commands.script.sentences import transcribe
from voicespace.reporting.corpus import script as summary


@pytest.fixture(scope="module")
def table():
    """Invented sentences whose letters are their phones."""
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("ptkmsaiu"), rng.integers(2, 5))) for _ in range(40)]
    texts = sorted({" ".join(rng.choice(words, rng.integers(2, 5))) for _ in range(120)})
    return pd.DataFrame({"text": texts, "phones": [" ".join(text.replace(" ", "")) for text in texts]})


def lines(data, name):
    return lzma.decompress((data / f"sentences/{name}.txt.xz").read_bytes()).decode().splitlines()


def diphones(phones):
    return Counter(f"{a} {b}" for sentence in phones for a, b in pairwise(sentence.split()))


@pytest.mark.slow
def test_a_cover_holds_what_it_says_with_no_extra(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "espeakng_loader", None)
    chosen = vs.script(table, times=2, raw=True)
    pool, own = diphones(table.phones), diphones(chosen.phones.values)
    assert chosen.pool_count.to_series().to_dict() == pool
    assert chosen["count"].to_series().to_dict() == own
    assert all(own[unit] >= min(2, count) for unit, count in pool.items())
    assert chosen.bound <= chosen.cost == sum(len(phones.split()) for phones in chosen.phones.values)
    assert f"It holds {len(pool)} of the pool's {len(pool)} diphones" in summary(chosen).answer[1]
    with pytest.raises(vs.InputError, match="`script` extra"):
        vs.script(table[["text"]])


def test_given_costs_decide():
    pool = pd.DataFrame({"text": ["ab", "a", "b"], "phones": ["a b", "a", "b"], "cost": [2.5, 1, 1.25]})
    chosen = vs.script(pool, unit="phone")
    assert (sorted(chosen.text.values), chosen.cost.item()) == (["a", "b"], 2.25)


def test_a_size_is_kept_and_spare_room_is_used(table):
    assert vs.script(table, n=4).sizes["prompt"] == 4
    assert 50 < vs.script(table, length=60).length <= 60
    cover, large = vs.script(table), vs.script(table, n=60)
    assert large.sizes["prompt"] == 60
    assert (large["count"] >= np.minimum(2, large.pool_count)).all()
    assert (vs.script(table, length=int(cover.length))["count"] > 0).all()


def test_order_repeats_blank_lines_and_encoding_make_no_difference(table, tmp_path):
    messy = pd.concat([table[::-1], table[:9]]).to_csv(index=False, sep=";").replace("\n", "\r\n\r\n")
    (tmp_path / "pool.csv").write_text(messy, encoding="utf-16")
    assert vs.script(tmp_path / "pool.csv", n=5).equals(vs.script(table, n=5))


def test_a_script_is_mended_in_place_and_no_id_changes_its_text(table, tmp_path):
    output = tmp_path / "prompts.tsv"
    first = vs.script(table, output=output).text.to_series()
    word = first.iloc[1].split()[0]
    (tmp_path / "bad.txt").write_text(f"{first.iloc[0]}\n{word.upper()}\n{first.index[-1]}\n")
    second = vs.script(table, keep=output, exclude=tmp_path / "bad.txt", output=output)
    texts, stay = (
        second.text.to_series(),
        first.iloc[1:-1][lambda texts: [word not in t.split() for t in texts]],
    )
    assert texts[second.kept.values].to_dict() == stay.to_dict()
    assert texts[~second.kept.values].index.min() > first.index.max()
    left = table[[word not in t.split() and t not in first.iloc[[0, -1]].values for t in table.text]]
    assert set(texts) <= set(left.text)
    assert diphones(second.phones.values).keys() == diphones(left.phones).keys()
    assert pd.read_csv(output, sep="\t").text.tolist() == texts.tolist()


def test_ingest_reads_the_script_and_recorded_prompts_keep_their_texts(table, small):
    (study := small.parent / "study.toml").write_text(
        '[script]\nsentences = "pool.csv"\nn = 6\noutput = "small/prompts.tsv"'
    )
    table.to_csv(small.parent / "pool.csv", index=False)
    ((_, chosen),) = vs.run(study)
    features = vs.ingest(small, small.parent / "study", preview=True)
    assert set(features.utterance_text.values) == set(chosen.text.values)
    vs.run(study)
    with pytest.raises(vs.InputError, match=r"gives the text of .*\.wav"):
        vs.script(table, n=5, output=small / "prompts.tsv", seed=1)
    vs.script(table, n=8, keep=chosen, output=small / "prompts.tsv")


@pytest.mark.parametrize(
    ("pool", "options", "said"),
    [
        (["", " "], {}, "has no sentences"),
        (["Hello there."], {"language": "fr-fr1"}, "fr-fr1 is unknown. Did you mean fr-fr"),
        (["Il y a peu d'élèves à mon stand.", "Je ne te reproche rien du tout."], {}, "not in en-us.*'fr'"),
        (["Мы признаем, что наше будущее общее."], {"language": "fr", "raw": True}, "not in fr.*'ru'"),
        ({"line": ["a"]}, {}, "no column is headed text"),
        ({"text": ["a"], "phones": ["a b"], "cost": [0]}, {}, "cost of 'a' is '0'"),
        ({"text": ["a"], "phones": ["ab"]}, {}, "need spaces"),
        ({"text": ["a 1"], "phones": ["a b"]}, {}, "1 digits or symbols. With --raw"),
        ({"text": ["a"], "phones": ["a b"]}, {"n": 2}, "only 1 of the 1"),
        ({"text": ["a"], "phones": ["a b"]}, {"length": 1}, "take 2 or more"),
        ({"text": ["a"], "phones": ["a b"]}, {"length": 1, "n": 1}, "not both"),
    ],
)
def test_bad_input_is_named(pool, options, said):
    with pytest.raises(vs.InputError, match=said):
        vs.script(pd.DataFrame(pool) if isinstance(pool, dict) else pool, **options)


def test_the_traps_of_espeak():
    assert [phones for phones, _ in transcribe(["Wait..", "See me."], "en-US", judged=False)] == [
        "w eɪ t",
        "s iː m iː",
    ]
    french = transcribe(["Les amis de Paul.", "Je le vois.", "Bon week-end."], "fr-fr", judged=False)
    assert french[0][0].startswith("l e z a m i d ə ")
    assert [foreign for _, foreign in french] == [False, False, True]
    assert "(" not in french[2][0]
    assert "espeakng_loader" not in sys.modules


@pytest.mark.slow
def test_real_sentences_with_some_in_another_language(data, tmp_path):
    english, french = lines(data, "en")[::5], [text for text in lines(data, "fr")[::200] if len(text) > 40]
    (tmp_path / "pool.txt.xz").write_bytes(lzma.compress("\n".join(english + french).encode()))
    said = cli("script", tmp_path / "pool.txt.xz", "--output", tmp_path / "prompts.tsv", "--workers=1").stdout
    assert "another language" in said
    assert set(pd.read_csv(tmp_path / "prompts.tsv", sep="\t").text).isdisjoint(french)
    plain, even = (vs.script(english, n=45, balance=balance) for balance in (False, True))
    assert (even["count"] > 0).sum() > 0.95 * (plain["count"] > 0).sum() > 1.2 * plain.random_units
    assert even.imbalance < 0.7 * plain.imbalance


def test_struck_prompts_and_their_ids_stay_out_without_exclude(table, tmp_path, caplog):
    output = tmp_path / "prompts.tsv"
    first = vs.script(table[:20], n=6, output=output).text.to_series()
    struck = first.iloc[[0, -1]]
    second = vs.script(table[:20], n=4, keep=output, exclude=list(struck.index), output=output)
    assert pd.read_csv(output, sep="\t").text.tolist() == first.iloc[1:-1].tolist()
    assert not any(text in output.read_text() for text in struck)
    for keep, exclude in [(output, None), (second, None), (output, list(struck.index))]:
        third = vs.script(table[:20], n=18, keep=keep, exclude=exclude)
        assert set(third.text.values) == set(table.text[:20]) - set(struck)
        assert third.prompt.values[4:].tolist() == [f"p{k:03}" for k in range(7, 21)]
    assert not caplog.messages
    variants = pd.concat([table, table.assign(text=table.text.str.upper() + "!")])
    fourth = vs.script(variants, n=2 * len(table) - 4, keep=third, raw=True)
    assert {text.lower().strip("!") for text in fourth.text.values}.isdisjoint(struck)


@pytest.mark.parametrize("deleted", [[0], [11], [3, 4, 5, 6], list(range(6, 12))])
def test_a_row_deleted_by_hand_is_struck(table, deleted, caplog):
    first = vs.script(table[:20], n=12)[["text", "phones", "history"]].to_dataframe()
    gone = first.iloc[deleted]
    second = vs.script(table[:20], n=20 - len(gone), keep=first.drop(gone.index))
    assert set(second.text.values) == set(table.text[:20]) - set(gone.text)
    assert second.prompt.values[~second.kept.values].min() == "p013"
    assert f"the rows of {gone.index[0]}" in caplog.text


def test_a_struck_prompt_can_be_typed_back(table):
    first = vs.script(table, n=6)
    second = vs.script(table, n=6, keep=first, exclude=["p002"])[["text", "history"]].to_dataframe()
    second.loc["p002", "text"] = first.text.values[1]
    assert vs.script(table, n=7, keep=second).text.sel(prompt="p002") == first.text.values[1]


def test_takes_of_a_struck_prompt_keep_their_text_and_are_marked(table, small):
    output = small / "prompts.tsv"
    first = vs.script(table, n=6, output=output)
    vs.script(table, n=6, keep=output, exclude=["p006"], output=output)
    vs.script(table, n=8, keep=output, output=output)
    vs.ingest(small, small.parent / "study")
    takes = vs.takes(small.parent / "study")
    assert dict(zip(takes.prompt, takes.text, strict=True)) == first.text.to_series().to_dict()
    assert takes.prompt[takes.struck_prompt == "yes"].tolist() == ["p006"] * 4


@pytest.mark.slow
def test_a_struck_prompt_is_not_owed(table, corpus, tmp_path):
    for folder in sorted(corpus.glob("s0*"))[:8]:
        shutil.copytree(
            folder, tmp_path / "corpus" / folder.name, ignore=shutil.ignore_patterns("*.TextGrid")
        )
    for name in ("s0001/p005.wav", "s0001/p006.wav"):
        (tmp_path / "corpus" / name).unlink()
    output = tmp_path / "corpus/prompts.tsv"

    def owed():
        vs.ingest(tmp_path / "corpus", tmp_path / "study")
        found = vs.check(tmp_path / "study")
        return found.retake_prompt.values[found.retake_file.values == ""].tolist()

    vs.script(table, n=6, output=output)
    assert owed() == ["p005", "p006"]
    vs.script(table, n=6, keep=output, exclude=["p006"], output=output)
    assert owed() == ["p005"]


@pytest.mark.parametrize(
    ("language", "words"),
    [
        ("ko", "사다 싸다 부리 뿌리 풀이 자다 짜다 차다 달 딸 탈"),
        ("cmn", "妈 麻 马 骂 书 树"),
        ("cmn-latn-pinyin", "ma1 ma2 ma3 ma4"),
        ("yue", "詩 史 試 時 市 事"),
        ("vi", "ma mà má mả mã mạ anh ênh"),
    ],
)
def test_minimal_pairs_have_different_phones(language, words):
    phones = [each for each, _ in transcribe(words.split(), language, judged=False)]
    assert len(set(phones)) == len(words.split())


def test_a_mandarin_syllable_has_its_own_tone_within_a_sentence():
    ((phones, _),) = transcribe(["他骂马，妈说。"], "cmn", judged=False)  # noqa: RUF001
    tones = ["".join(filter(str.isdigit, phone)) for phone in phones.split()]
    assert [tone[:2] for tone in tones if tone] == ["55", "51", "21", "55", "55"]


@pytest.mark.parametrize(
    ("language", "text"),
    [("Thai", "สวัสดีครับ"), ("he", "הילד הלך לבית הספר"), ("my", "မြန်မာစကား"), ("ar", "وكتب الدرس بسرعة")],
)
def test_untrusted_phones_are_refused_unless_the_table_has_them(language, text):
    with pytest.raises(vs.InputError, match=r"cannot be trusted.*`phones`"):
        vs.script([text], language=language, raw=True)
    assert (
        vs.script(pd.DataFrame({"text": [text], "phones": ["a b"]}), language=language, raw=True).text == text
    )


def test_vocalised_arabic_is_read():
    assert transcribe(["ذَهَبَ الوَلَدُ"], "ar", judged=False)[0][0].startswith("ð a h a b a")


def test_lines_that_crash_espeak_are_named_and_shift_no_other(caplog):
    good = ["आज सुबह बहुत तेज़ बारिश हुई।", "मेरे घर के पास एक नदी है।"]
    bad = "---लच्छेदार पराठा बहुत अच्छा लगता है।"
    first, second = transcribe(good, "hi", judged=False)
    none = ("", False)
    assert transcribe([bad, good[0], bad, good[1], bad], "hi", judged=False) == [
        none,
        first,
        none,
        second,
        none,
    ]
    assert bad in caplog.text


def test_enclosing_quotation_marks_are_stripped_but_not_from_a_kept_prompt():
    texts = {
        '"It rains."': "It rains.",
        "« Il pleut ! »": "Il pleut !",
        "„Es regnet“.": "Es regnet.",
        "'It isn't dry.'": "It isn't dry.",
        "「下雨了。」": "下雨了。",
        '"Go," he said, "now."': '"Go," he said, "now."',
        "'Tis the boys'": "'Tis the boys'",
    }
    pool = pd.DataFrame({"text": list(texts), "phones": [f"a{k} b" for k in range(len(texts))]})
    assert set(vs.script(pool, raw=True).text.values) == set(texts.values())
    kept = vs.script(pool, raw=True, n=len(texts) - 1, keep=pool[:1], exclude=["« Il pleut ! »"])
    assert set(kept.text.values) == {'"It rains."', *list(texts.values())[2:]}
