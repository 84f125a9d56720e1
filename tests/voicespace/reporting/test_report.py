import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import voicespace as vs
from tests.support import euclidean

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
        vs.select(folder, [2, 3], include=[HOSTILE], matrices={HOSTILE: pd.DataFrame(euclidean(8), ids, ids)})
        vs.experiment(folder, source=HOSTILE, target="s2", splits=2, components=[1, 2])
        vs.train(folder, source=HOSTILE, target="s2")
        vs.report(folder, tables=folder / "tables")

    return once("full", fill)


@pytest.mark.parametrize("width", [1280, 375])
def test_in_a_browser_it_is_whole_silent_and_offline(full, width):
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser, args=flags).new_page()
        page.set_viewport_size({"width": width, "height": 800})
        complaints, requests = [], []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: complaints.append(complaint))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := (full / "report.html").as_uri())
        seconds = page.evaluate(
            """Promise.all([...document.querySelectorAll("audio")].map(sound => new Promise((ok, fail) => {
                sound.onloadedmetadata = () => ok(sound.duration); sound.onerror = fail; sound.load();
            })))"""
        )
        assert len(seconds) == 3 + 3
        assert min(seconds) > 2
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 20
        assert page.locator("img").count() == 20
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator(".cards b").all_inner_texts().count(HOSTILE) == 1
        assert page.locator("h2").first.inner_text() == "Chosen speakers"
    assert not complaints
    assert [url for url in requests if not url.startswith("data:")] == [address]


def test_no_audio_leaves_the_voices_out(full, tmp_path):
    page = Path(vs.report(full, output=tmp_path / "r.html", audio=False)).read_text()
    assert "audio/mpeg" not in page
    assert "These results are synthetic" in page
    assert "<img src=x" not in page


def test_exported_tables_hold_the_results_numbers(full):
    (file,) = (full / "tables").glob("*table-2.csv")
    table, result = pd.read_csv(file, index_col="pairing"), vs.open_result(full, "experiment")
    errors = result.conversion_error.sel(pairing="dtw", normalisation="dtw", components=2).values
    assert table.loc["dtw", "2"] == pytest.approx(errors.mean())
    assert table.loc["dtw", "2 ±"] == pytest.approx(12.706 * np.ptp(errors) / 2, rel=1e-3)


def test_a_stale_result_is_named_and_not_shown(workspace):
    vs.distances(workspace, metrics="cv", subtract_mean=False)
    page = Path(vs.report(workspace, audio=False)).read_text()
    assert re.search("Not shown: selection/8 .* is out of date", page)
    assert "Chosen speakers" not in page


def test_a_figure_returns_axes_that_show_the_result(study):
    distances, selection = (vs.open_result(study, name) for name in ("distances", "selection"))
    ax = vs.figures.voice_map(distances, selection)
    assert [len(points.get_offsets()) for points in ax.collections[1:]] == [28, 8]
    assert ax.get_title("left") == "Voice space (synthetic)"
    line = vs.figures.cluster_sizes(selection).lines[0]
    assert line.get_xdata() @ line.get_ydata() == 36
    plt.close("all")
