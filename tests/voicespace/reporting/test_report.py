import io
import json
import re
import shutil
from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit
from urllib.request import url2pathname

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from playwright.sync_api import expect, sync_playwright
from pypdf import PdfReader
from scipy.signal import correlate
from scipy.spatial.distance import pdist, squareform

import voicespace as vs
from tests.support import euclidean, snapshot
from tests.voicespace.commands.test_audit import planted, project, takes_under  # noqa: F401
from voicespace.acoustics.cutting import DOUBTFUL
from voicespace.commands.report import add_clips
from voicespace.data.corpus import Corpus
from voicespace.reporting.base import Question, Questions
from voicespace.reporting.check import _clips as clips_of_finding
from voicespace.reporting.page import Contents
from voicestore.store.workspace import Workspace

HOSTILE = "<img src=x onerror=alert(1)>$^{$"


@pytest.fixture(scope="session")
def full(once, corpus):
    """Everything that a report can show, with markup in every text that a user supplies."""

    def fill(folder):
        root = folder.with_name("hostile")
        for k in range(1, 9):
            shutil.copytree(corpus / f"s000{k}", root / (HOSTILE if k == 1 else f"s{k}"))
        shutil.copy(corpus / "synthetic.json", root)
        (root / "s2" / f"{HOSTILE}.wav").touch()
        ids = [HOSTILE, *(f"s{k}" for k in range(2, 9))]
        pd.DataFrame({"speaker": ids, HOSTILE: [HOSTILE, "_x"] * 4}).to_csv(
            root / "speakers.csv", index=False
        )
        vs.ingest(root, folder)
        vs.distances(folder)
        vs.select(folder, 2, matrices={HOSTILE: pd.DataFrame(euclidean(8), ids, ids)}, random_lists=100)
        vs.audit(folder)
        vs.select(folder, [2, 3], include=[HOSTILE], random_lists=100)
        vs.split(folder, {"train": 5, "test": 3})
        vs.experiment(folder, source=HOSTILE, target="s2", splits=2, components=[1, 2])
        model = vs.train(folder, source=HOSTILE, target="s2", hold_out=["p001", "p002"])
        vs.evaluate(folder, model, source=HOSTILE, target="s2")
        vs.report(folder, tables=folder / "tables")

    return once("full", fill)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


def opened(browser, file, width=1280):
    """The page, with lists of its complaints and its requests."""
    page = browser.new_page(viewport={"width": width, "height": 800}, has_touch=width < 500)
    page.complaints, page.asked = [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda complaint: page.complaints.append(complaint))
    page.on("request", lambda request: page.asked.append(request.url))
    page.goto(Path(file).as_uri())
    return page


def durations(page):
    return page.evaluate(
        """Promise.all([...document.querySelectorAll("audio")].map(sound => new Promise((ok, fail) => {
            sound.onloadedmetadata = () => ok(sound.duration); sound.onerror = fail; sound.load();
        })))"""
    )


def point_at(page, speaker):
    """Where a speaker's dot is on the screen."""
    page.locator(".map svg").scroll_into_view_if_needed()
    dots = page.locator("[data-dot]")
    box = dots.nth(dots.evaluate_all("all => all.map(dot => dot.dataset.dot)").index(speaker)).bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def playing(page):
    """The address of the clip that plays, once it has begun."""
    found = "() => [...document.querySelectorAll('audio')].find(a => !a.paused && a.currentTime)?.src"
    return page.wait_for_function(found).json_value()


def is_silent(page):
    return page.evaluate("[...document.querySelectorAll('audio')].every(sound => sound.paused)")


def speaker_heard(address, workspace):
    """Whose recordings hold this clip, by the best correlation of their waveforms."""
    clip, rate = soundfile.read(url2pathname(urlsplit(address).path))

    def likeness(path):
        samples, own_rate = soundfile.read(path)
        return np.abs(correlate(samples, soxr.resample(clip, rate, own_rate))).max() / np.linalg.norm(samples)

    takes = vs.takes(workspace)
    return takes.speaker[takes.path.map(likeness).idxmax()]


@pytest.mark.parametrize("width", [1280, 375])
def test_in_a_browser_it_is_whole_silent_and_offline(browser, full, width):
    page = opened(browser, full / "report.html", width)
    headings = page.locator("h2").all_inner_texts()
    assert headings[:4] == ["Summary", "Call sheet", "Map of the voices", "Panels"]
    assert {"Audit", "Recordings", "Conversion", "Experiments", "Diagnostics"} <= set(headings)
    assert page.locator(".answer").inner_text().startswith("3 of 8 speakers are chosen.")
    assert date.fromisoformat(page.locator("time").inner_text()) >= date.today() - timedelta(1)
    assert min(durations(page)) > 2
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".cards b a").all_inner_texts().count(HOSTILE) == 1
    downloads = page.locator("a[download]").evaluate_all("all => all.map(a => [a.download, a.href])")
    assert len(dict(downloads)) == len(set(map(tuple, downloads))) > 10
    assert "“Covered” says" in (text := page.locator("main").inner_text())
    assert "The weights give" in text
    assert "There are too few sentences to judge: 2" in page.locator(".findings").inner_text()
    assert not page.complaints
    assert all(url.startswith((full.as_uri(), "data:")) for url in page.asked)


@pytest.mark.slow
def test_wherever_a_speaker_is_named_they_have_a_card_and_their_own_voice(browser, full):
    page, people = opened(browser, full / "report.html"), vs.speakers(full)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    for where in (".reserves", "#split .members", "#diagnostics td", "#audit"):
        person = page.locator(f"{where} .person").last
        person.locator(".play").click()
        assert speaker_heard(playing(page), full) == (speaker := person.locator("a").inner_text()), where
        # A second click would start the clip again if it had ended by now.
        page.evaluate("toggle(null)")
        person.locator("a").click()
        assert page.locator("#card .name").inner_text() == speaker
        assert people.filter(like="img").squeeze()[speaker] in page.locator("#card").inner_text()
        page.keyboard.press("Escape")
    page.locator("#selection b a").first.click()
    page.get_by_text("Their place on the call sheet").click()
    assert page.locator(":target").get_attribute("id") == "place-1"
    assert page.locator("#card").is_hidden()


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 375])
def test_the_map_says_who_stands_for_whom_and_plays_them(browser, full, width):
    selection, page = vs.open_result(full, "selection"), opened(browser, full / "report.html", width)
    other = selection.isel(speaker=~selection.selected.values).isel(speaker=0)
    (page.touchscreen.tap if width < 500 else page.mouse.click)(*point_at(page, other.speaker.item()))
    assert page.locator("#who .name").inner_text() == other.speaker.item()
    assert f"{other.overall_reference.item()} stands for them" in page.locator("#who").text_content()
    assert speaker_heard(playing(page), full) == other.speaker.item()
    assert not page.complaints


@pytest.mark.slow
def test_the_keyboard_reaches_every_speaker(browser, full):
    selection, page = vs.open_result(full, "selection"), opened(browser, full / "report.html")
    page.locator(".map svg").focus()
    for key, expected in (
        ("ArrowLeft", selection.speaker),
        ("ArrowDown", selection.speaker[selection.selected]),
    ):
        seen = [page.keyboard.press(key) or page.locator("#who .name").inner_text() for _ in expected]
        assert sorted(seen) == sorted(expected.values)
    page.keyboard.press("Enter")
    assert speaker_heard(playing(page), full) == seen[-1]


def test_a_search_ignores_case_outlasts_the_pointer_and_keeps_nobody_on_a_miss(browser, full):
    page = opened(browser, full / "report.html")
    page.locator(".map input").fill("S5")
    page.mouse.move(*point_at(page, "s3"))
    assert page.locator("#who .name").inner_text() == "s5"
    page.locator(".map input").fill("s55")
    page.locator(".map input").press("Enter")
    assert page.locator("#who").inner_text() == "No speaker on this page is called s55."
    assert is_silent(page)


@pytest.mark.slow
def test_the_map_takes_its_colours_from_a_column_a_panel_or_a_trait(browser, full):
    page, people = opened(browser, full / "report.html"), vs.speakers(full)
    for name in (people.filter(like="img").columns[0], "panel", "snr"):
        page.locator(".map select").select_option(label=name)
        fills = dict(
            page.locator("[data-dot]").evaluate_all("all => all.map(d => [d.dataset.dot, d.style.fill])")
        )
        assert pd.factorize(people.index.map(fills))[0].tolist() == pd.factorize(people[name])[0].tolist()
    assert f"{people.snr.max():.4g}" in page.locator("#legend").inner_text()


def downloaded(link):
    """Click a link or a button, and save its file in the working directory."""
    with link.page.expect_download() as download:
        link.click()
    download.value.save_as(file := Path(download.value.suggested_filename))
    return file


@pytest.mark.slow
@pytest.mark.usefixtures("project")
def test_suspects_are_answered_by_keyboard_kept_over_a_reload_and_applied_by_ingest(browser):
    vs.audit("work", output="suggested.csv")
    page = opened(browser, vs.report("work"))
    form, cards = page.locator("#audit form"), page.locator("#audit form li")
    # The link gives the table that the command wrote. The doubtful rows can be heard too.
    assert downloaded(form.locator("a[download]")).read_bytes() == Path("suggested.csv").read_bytes()
    assert all(card.locator(".pair .play:enabled").count() >= 2 for card in cards.all())
    assert not form.locator(":checked").count()
    assert "may be" in form.inner_text()

    twin = cards.filter(has_text="merge again into 1005")
    twin.focus()
    page.keyboard.press("2")
    assert speaker_heard(playing(page), "work") == "1005"
    accepted = ("merge again into 1005", "move it to 1003")
    answers = ["yes" if any(each in text for each in accepted) else "no" for text in cards.all_inner_texts()]
    cards.first.focus()
    for answer in answers:
        page.keyboard.press(answer[0])
    page.reload()
    assert form.locator(":checked").evaluate_all("all => all.map(each => each.value)") == answers

    before = takes_under(vs.open_result("work", "features"))
    after = takes_under(vs.ingest("corpus", "work", corrections=downloaded(form.locator(".save"))))
    merged = {path: "1005" for path in before if path.startswith("again/")}
    assert after == before | merged | {"1010/ITS-late.flac": "1003"}
    assert not page.complaints


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    """No audio. The men lie far apart, so that a selection of any size is mostly men."""
    folder, ids = tmp_path_factory.mktemp("crowd"), [f"s{k:04}" for k in range(300)]
    table = pd.DataFrame(
        {"sex": ["man", "woman", "woman"] * 100, "region": ["Newfoundland", "Saskatchewan"] * 150}, ids
    )
    points = np.random.default_rng(0).normal(size=(300, 3)) * np.where(table.sex == "man", 5, 1)[:, None]
    options = {"matrices": {"m": pd.DataFrame(squareform(pdist(points)), ids, ids)}, "match": ["region"]}
    vs.select(folder, 60, speakers=table.rename_axis("speaker"), random_lists=100, **options)
    vs.split(folder, {f"panel{k}": 60 for k in range(5)})
    return folder, vs.report(folder)


@pytest.fixture(scope="module")
def faulty(once, corpus):
    """Seven takes are missing, one is a copy, and a long take has a dropout after 7 s."""

    def fill(folder):
        for k in range(1, 9):
            shutil.copytree(
                corpus / f"s000{k}", folder / f"corpus/s{k}", ignore=shutil.ignore_patterns("*Grid")
            )
            if k > 1:
                (folder / f"corpus/s{k}/p00{k % 6 + 1}.wav").unlink()
        parts = [soundfile.read(corpus / f"s0001/p00{k}.wav") for k in range(1, 7)]
        samples, rate = np.concatenate([part for part, _ in parts]), parts[0][1]
        gap = 7 * rate + np.abs(samples[7 * rate : 9 * rate]).argmax()
        samples[gap - rate // 20 : gap] = 0
        soundfile.write(folder / "corpus/s1/long.wav", samples, rate)
        shutil.copy(folder / "corpus/s1/p001.wav", folder / "corpus/s2/again.wav")
        vs.ingest(folder / "corpus", folder / "work")
        vs.check(folder / "work")
        vs.audit(folder / "work")

    return once("faulty", fill)


@pytest.fixture
def tabs(browser, faulty, tmp_path, monkeypatch):
    """Opens tabs of one browser on the report of a copy of `faulty`, which is the working directory."""
    monkeypatch.chdir(shutil.copytree(faulty, tmp_path / "project"))
    context = browser.new_context()

    def open_tab(file="work/report.html"):
        page = context.new_page()
        page.goto(Path(file).absolute().as_uri())
        return page

    yield open_tab
    context.close()


def card_of(page, words):
    return page.locator("#check li").filter(has_text=words)


def shown_answer(card):
    """The answer that is marked, and whether it is shown as the reader's own."""
    marked = card.locator(":checked").evaluate_all("all => all.map(each => each.value)")
    return "".join(marked), "Your answer" in card.inner_text()


@pytest.mark.slow
def test_every_retake_has_a_card_and_a_row_and_a_fault_is_heard_at_its_place(tabs):
    found = vs.check("work", output="written.csv")
    page = tabs(vs.report("work"))
    assert page.locator("#check li").count() == found.sizes["retake"] > 6
    assert card_of(page, "missing").count() == 7
    assert f"And {found.sizes['retake'] - 6} more, in the CSV" in page.locator("#check").inner_text()
    for link in page.locator("#check a[download='check-retakes.csv']").all():
        assert pd.read_csv(downloaded(link)).id.tolist() == pd.read_csv("written.csv").id.tolist()

    card_of(page, "dropouts").locator(".pair .play").first.click()
    clip, rate = soundfile.read(url2pathname(urlsplit(playing(page)).path))
    samples, own_rate = soundfile.read("corpus/s1/long.wav")
    clip = soxr.resample(clip, rate, own_rate)
    start = correlate(samples, clip, "valid").argmax()
    gap = np.convolve(samples == 0, np.ones(own_rate // 20), "valid").argmax()
    assert 6 * own_rate < gap
    assert start + own_rate < gap < start + len(clip) - own_rate
    assert len(clip) < 5 * own_rate


def test_a_doubtful_cut_is_played_with_what_surrounds_it_as_far_as_its_file_goes(small, tmp_path):
    seconds = soundfile.info(file := small / "s0001/p001.wav").duration
    spans = pd.DataFrame({"path": file, "speaker": ["a", "b"], "start": [0.5, 2.5], "end": [1, 3]})
    spans.to_csv(tmp_path / "spans.csv", index=False)
    vs.ingest(tmp_path / "spans.csv", tmp_path / "work")
    row = {"reason": f"{DOUBTFUL}: it may hold two lines", "model": -1}
    clips = [clips_of_finding(SimpleNamespace(utterance=take, **row)) for take in (0, 1)]
    contents = Contents("", "", {}, speakers=vs.speakers(tmp_path / "work"))
    contents.questions = {"check": Questions(None, None, [Question([], "", "", each) for each in clips])}
    add_clips(contents, Corpus.open(Workspace.open(tmp_path / "work")), {})
    lengths = [
        soundfile.info(io.BytesIO(contents.clips[part])).duration for each in clips for _, part in each
    ]
    assert 3 < seconds < 4.4
    assert lengths == pytest.approx([3, 0.5, seconds - 0.5, 0.5], abs=0.15)


@pytest.mark.slow
def test_two_tabs_keep_each_others_answers_and_a_held_key_answers_one_card(tabs):
    first, second = tabs(vs.report("work", audio=False)), tabs()
    assert first.locator(".save:enabled").count() == 0
    first.locator("#check li").first.focus()
    for _ in range(4):
        first.keyboard.down("y")
    second.locator("#check li").last.get_by_label("no").click()
    second.locator("#audit li").first.get_by_label("yes").click()
    expect(first.locator(".own")).to_have_count(3)
    answers = pd.read_csv(downloaded(first.locator(".save").first))
    assert answers[["action", "apply"]].to_numpy().tolist() == [
        ["retake", "yes"],
        ["retake", "no"],
        ["drop", "yes"],
    ]
    assert vs.decide("work", "answers.csv").verdict.tolist() == ["retake", "keep", "drop"]


@pytest.mark.slow
def test_an_answer_in_the_browser_never_overrides_a_later_decision(tabs, caplog):
    def verdict():
        return vs.decisions("work").query("path.str.endswith('long.wav')").verdict.iloc[-1]

    def apply_from(page):
        return vs.decide("work", downloaded(page.locator(".save").first))

    def remade():
        return tabs(vs.report("work", audio=False))

    old = tabs(vs.report("work", output="old.html", audio=False))
    card_of(old, "dropouts").get_by_label("yes").click()
    apply_from(old)
    card_of(old, "missing").first.get_by_label("no").click()
    page = remade()
    assert (verdict(), shown_answer(card_of(page, "dropouts"))) == ("retake", ("yes", False))
    # An answer that was never applied outlasts the new report.
    assert shown_answer(card_of(page, "missing").first) == ("no", True)

    Path("typed.csv").write_text("action,path\nkeep,s1/long.wav")
    vs.decide("work", "typed.csv")
    assert shown_answer(card_of(remade(), "dropouts")) == ("no", False)
    assert len(apply_from(old)) == 1
    assert verdict() == "keep"
    assert "A later decision stands" in caplog.text

    # To answer again changes the decision, even in the old page.
    card_of(old, "dropouts").get_by_label("yes").click()
    assert shown_answer(card_of(remade(), "dropouts")) == ("yes", True)
    apply_from(old)
    assert verdict() == "retake"


@pytest.mark.parametrize("width", [360, 1280])
def test_no_column_is_beyond_the_edge_of_the_screen(browser, crowd, full, width):
    for file in (crowd[1], full / "report.html"):
        page = opened(browser, file, width)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        page.wait_for_function(
            """[...document.querySelectorAll(".table td, .make-up td")].every(
                cell => cell.getBoundingClientRect().right <= innerWidth)""",
            timeout=5000,
        )
        page.close()


def test_the_call_sheet_shows_matched_attributes_and_can_be_searched(browser, crowd):
    page, selection = opened(browser, crowd[1]), vs.open_result(crowd[0], "selection")
    chosen = selection.isel(speaker=selection.selected.values)
    shown = page.locator(".reserves .note").all_text_contents()
    assert shown == chosen.region.values.repeat(3).tolist()

    def found(text):
        page.locator(".finder input").fill(text)
        return set(page.locator("[data-place]:visible b a").all_inner_texts())

    last, reserve = chosen.speaker.values[-1], chosen.reserve.values[-1, 2]
    assert found(last.upper()) == {last}
    places = chosen.speaker.values[(chosen.reserve == reserve).any("rank")]
    assert found(reserve) == {*places, selection.overall_reference.sel(speaker=reserve).item()}
    assert found("man") == set(chosen.speaker.values[chosen.sex == "man"])
    assert found("nobody") == set()
    assert len(found("")) == 60


def test_a_skew_that_was_asked_for_is_not_marked(tmp_path):
    ids = [f"s{k:02}" for k in range(40)]
    table = pd.DataFrame({"speaker": ids, "Sex": ["man", "woman"] * 20})
    given = {"matrices": {"m": pd.DataFrame(euclidean(40), ids, ids)}, "speakers": table, "random_lists": 10}
    women = {"sex": {"woman": 8}}
    for name, rule in {"quotas": women, "candidates": "sex=woman", "include": ids[1:16:2]}.items():
        vs.select(tmp_path / name, 8, **given, **{name: rule})
        if name == "quotas":
            vs.split(tmp_path / name, {"train": 32, "test": 8}, quotas={"test:sex": {"woman": 8}})
        assert ("not matched" in Path(vs.report(tmp_path / name)).read_text()) == (name == "include")


def test_at_a_phones_width_no_label_is_broken(browser, crowd):
    page = opened(browser, crowd[1], 375)
    lines = "cell => { const r = new Range(); r.selectNodeContents(cell); return r.getClientRects().length }"
    assert page.locator("#split .make-up th").evaluate_all(f"all => Math.max(...all.map({lines}))") == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.locator("[data-dot]").count() == 300


def test_a_skew_that_nobody_asked_for_and_a_shared_reserve_are_marked(browser, crowd):
    page, selection = opened(browser, crowd[1]), vs.open_result(crowd[0], "selection")
    (remark,) = page.locator("#selection .skew").all_inner_texts()
    assert remark.startswith("sex was not matched")
    first = pd.Series(selection.reserve.values[selection.selected.values, 0])
    assert page.locator(".shared").count() == first[first != ""].duplicated(keep=False).sum()
    reserves = pd.Series(selection.reserve.values[selection.selected.values].flat)
    places = reserves.map(reserves.value_counts())
    marks = page.locator(".busy").all_text_contents()
    assert [int(mark.split()[2]) for mark in marks] == places[places > 1].tolist()


@pytest.mark.slow
def test_on_paper_everyone_is_there_no_card_is_cut_and_the_bars_show(browser, crowd):
    page, selection = opened(browser, crowd[1]), vs.open_result(crowd[0], "selection")
    pages = [sheet.extract_text() for sheet in PdfReader(io.BytesIO(page.pdf())).pages]
    assert (text := "".join(pages)).count("Reserves:") == 60
    assert all(sheet.count("Reserves:") == len(re.findall(r"stands for \d", sheet)) for sheet in pages)
    assert set(re.findall(r"s\d{4}", text.partition("Who is in panel0")[2])) == set(selection.speaker.values)
    page.emulate_media(media="print")
    assert page.locator(".bar i").first.evaluate("bar => bar.offsetWidth * bar.clientTop") > 0


def test_the_page_alone_carries_no_voice_and_offers_none(browser, full, tmp_path):
    shutil.copy(full / "report.html", tmp_path)
    assert "data:audio" not in (text := (tmp_path / "report.html").read_text())
    assert str(full.parent) not in text
    page = opened(browser, tmp_path / "report.html")
    page.locator("#no-clips .close").click()
    assert page.locator("#no-clips").is_hidden()
    page.mouse.click(*point_at(page, "s3"))
    assert page.locator(".play").count() > 20
    assert page.locator(".play:enabled, [aria-pressed=true]").count() == 0


@pytest.mark.slow
def test_where_not_all_can_have_clips_the_chosen_and_reserves_do(browser, workspace, monkeypatch):
    monkeypatch.setattr("voicespace.commands.report._USUAL_VOICES", 1)
    page, selection = opened(browser, vs.report(workspace)), vs.open_result(workspace, "selection")
    people = json.loads(page.locator("#people").text_content())
    needed = {*selection.speaker.values[selection.selected.values], *selection.reserve.values.flat} - {""}
    assert {one["speaker"] for one in people if one["sound"] is not None} == needed
    page.locator(".map input").fill(min(set(selection.speaker.values) - needed))
    assert "no clip of this speaker" in page.locator("#who").inner_text()


@pytest.mark.slow
def test_clips_are_embedded_or_left_out_on_request_and_earlier_ones_then_go(browser, workspace, tmp_path):
    page, clips = tmp_path / "r #1.html", tmp_path / "r #1-clips"
    vs.report(workspace, output=page)
    assert len(list(clips.iterdir())) == len(durations(opened(browser, page))) == 36
    (clips / "mine.mp3").write_bytes(b"mine")
    vs.report(workspace, output=page, embed_audio=True)
    assert [file.name for file in clips.iterdir()] == ["mine.mp3"]
    assert len(durations(opened(browser, page))) == page.read_text().count("data:audio/mpeg") == 36
    vs.report(workspace, output=page, audio=False)
    assert "<audio" not in page.read_text()
    assert "These results are synthetic" in page.read_text()


def test_no_file_of_the_users_is_replaced(workspace, corpus, tmp_path):
    (tmp_path / "mine.html").write_text("mine")
    (tmp_path / "scores.csv").write_text("mine")
    before = snapshot(tmp_path), snapshot(corpus / "s0001")
    for options in (
        {"output": tmp_path / "mine.html"},
        {"output": corpus / "s0001/p001.wav"},
        {"tables": tmp_path},
    ):
        with pytest.raises(vs.InputError):
            vs.report(workspace, **options)
    assert (snapshot(tmp_path), snapshot(corpus / "s0001")) == before


def test_exported_tables_hold_the_results_numbers(full):
    (file,) = (full / "tables").glob("*table-2.csv")
    table, result = pd.read_csv(file, index_col="pairing"), vs.open_result(full, "experiment")
    errors = result.conversion_error.sel(pairing="dtw", normalisation="dtw", components=2).values
    assert table.loc["dtw", "2"] == pytest.approx(errors.mean())
    assert table.loc["dtw", "2 ±"] == pytest.approx(12.706 * np.ptp(errors) / 2, rel=1e-3)


@pytest.mark.slow
def test_a_stale_selection_is_shown_with_what_has_changed(workspace):
    vs.distances(workspace, metrics="cv", subtract_mean=False)
    page = Path(vs.report(workspace, audio=False)).read_text()
    assert "selection/8 still stands, but since it was made, distances/cv has changed" in page
    assert "<h2>Call sheet" in page


def test_a_figure_returns_axes_that_show_the_result(study):
    distances, selection = (vs.open_result(study, name) for name in ("distances", "selection"))
    ax = vs.figures.voice_map(distances, selection)
    assert [len(points.get_offsets()) for points in ax.collections[1:]] == [28, 8]
    assert ax.get_title("left") == "Voice space (synthetic)"
    line = vs.figures.cluster_sizes(selection).lines[0]
    assert line.get_xdata() @ line.get_ydata() == 36
    plt.close("all")
