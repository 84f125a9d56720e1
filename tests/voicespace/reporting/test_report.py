import json
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import voicespace as vs
from tests.support import euclidean, snapshot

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
    (point,) = (p for p in json.loads(page.locator("#points").text_content()) if p["speaker"] == speaker)
    box = page.locator(f'.map circle[cx="{point["x"]}"][cy="{point["y"]}"]:not(.ring)').bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.parametrize("width", [1280, 375])
def test_in_a_browser_it_is_whole_silent_and_offline(browser, full, width):
    page = opened(browser, full / "report.html", width)
    headings = ["Summary", "Call sheet", "The list beside the pool", "Map of the voices", "Panels", "Audit"]
    assert page.locator("h2").all_inner_texts() == [*headings, "Conversion", "Diagnostics"]
    assert page.locator(".answer").inner_text().startswith("3 of 8 speakers are chosen.")
    assert min(durations(page)) > 2
    assert page.locator("#list ~ .cards .play[data-speaker]").count() == 3
    assert page.locator("#audit ~ .cards li").first.locator(".play").count() >= 2
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".cards b").all_inner_texts().count(HOSTILE) == 1
    assert not page.complaints
    assert all(url.startswith((full.as_uri(), "data:")) for url in page.asked)


@pytest.mark.parametrize("width", [1280, 375])
def test_the_map_says_who_stands_for_whom_and_plays_them(browser, full, width):
    selection, page = vs.open_result(full, "selection"), opened(browser, full / "report.html", width)
    press = page.touchscreen.tap if width < 500 else page.mouse.click
    other = selection.isel(speaker=~selection.selected.values).isel(speaker=0)
    (press if width < 500 else page.mouse.move)(*point_at(page, other.speaker.item()))
    assert page.locator("#who .name").inner_text() == other.speaker.item()
    assert f"{other.overall_reference.item()} stands for them" in page.locator("#who").inner_text()
    press(*point_at(page, HOSTILE))
    assert page.locator('[aria-pressed="true"]').get_attribute("data-speaker") == HOSTILE
    page.wait_for_function("() => document.querySelector('[aria-pressed=true] audio')?.currentTime > 0")
    assert not page.complaints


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
    assert page.locator('[aria-pressed="true"]').get_attribute("data-speaker") == seen[-1]


@pytest.mark.slow
def test_a_thousand_speakers_on_a_phone(browser, tmp_path):
    ids = [f"s{k:04}" for k in range(1000)]
    vs.select(tmp_path, 200, matrices={"m": pd.DataFrame(euclidean(1000), ids, ids)}, random_lists=100)
    page = opened(browser, vs.report(tmp_path), 375)
    assert page.locator(".map circle:not(.ring)").count() == 1000
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.locator(".map input").fill("s0777")
    assert page.locator("#who .name").inner_text() == "s0777"
    assert not page.complaints


def test_the_page_alone_carries_no_voice_and_says_where_the_clips_are(browser, full, tmp_path):
    shutil.copy(full / "report.html", tmp_path)
    assert "data:audio" not in (text := (tmp_path / "report.html").read_text())
    assert str(full.parent) not in text
    page = opened(browser, tmp_path / "report.html")
    assert not page.complaints
    page.locator(".play").first.click()
    page.locator("#no-clips").wait_for()


def test_clips_are_embedded_or_left_out_on_request_and_earlier_ones_then_go(browser, workspace, tmp_path):
    page, clips = tmp_path / "r #1.html", tmp_path / "r #1-clips"
    vs.report(workspace, output=page)
    assert len(list(clips.iterdir())) == len(durations(opened(browser, page))) == 8
    (clips / "mine.mp3").write_bytes(b"mine")
    vs.report(workspace, output=page, embed_audio=True)
    assert [file.name for file in clips.iterdir()] == ["mine.mp3"]
    assert len(durations(opened(browser, page))) == page.read_text().count("data:audio/mpeg") == 8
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


def test_a_stale_result_is_named_and_not_shown(workspace):
    vs.distances(workspace, metrics="cv", subtract_mean=False)
    page = Path(vs.report(workspace, audio=False)).read_text()
    assert "Not shown: selection/8 is out of date" in page
    assert "Call sheet" not in page


def test_a_figure_returns_axes_that_show_the_result(study):
    distances, selection = (vs.open_result(study, name) for name in ("distances", "selection"))
    ax = vs.figures.voice_map(distances, selection)
    assert [len(points.get_offsets()) for points in ax.collections[1:]] == [28, 8]
    assert ax.get_title("left") == "Voice space (synthetic)"
    line = vs.figures.cluster_sizes(selection).lines[0]
    assert line.get_xdata() @ line.get_ydata() == 36
    plt.close("all")
