"""Draw the README's pictures.

python docs/picture.py --accents WORKSPACE     # picture.png, from a study of the 1000 accents
python docs/picture.py --crema FOLDER          # report.png, from the test data's crema-d folder
"""

import argparse
import io
import shutil
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import sync_playwright

import voicespace as vs

DOCS = Path(__file__).parent
# Hides all but the page's header, the map, and the first row of the audit's cards.
EXCERPT = """
    main > :not(#distances, #audit), #distances > p, #audit > :not(h2, form, p:first-of-type),
    #audit form > :not(ul), #audit li:nth-child(n + 4), header .note { display: none }
    body { padding: 1rem 1.5rem 0.5rem }
    h2 { margin-top: 0.8rem; padding-top: 0.5rem }
    .map { grid-template-columns: 40rem 1fr }
"""


def draw_selection(workspace: Path) -> None:
    """Plot the map of a selection, beside its quality among random selections."""
    distances, selection = (vs.open_result(workspace, name) for name in ("distances", "selection"))
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    left, right = figure.subplots(1, 2)
    vs.figures.voice_map(distances, selection, ax=left)
    vs.figures.random_lists(selection, metric="dtw", ax=right)
    figure.savefig(DOCS / "picture.png", dpi=110)


def report_on_crema(corpus: Path, workspace: Path) -> Path:
    """Check, audit and select from CREMA-D, and return the path of its report."""
    tables = {"speakers": corpus / "VideoDemographics.csv", "prompts": corpus / "prompts.tsv"}
    vs.ingest(corpus / "audio", workspace, pattern="{speaker}_{prompt}_*", **tables)
    vs.check(workspace)
    vs.distances(workspace, metrics="voice")
    vs.select(workspace, 12, match="Sex")
    return Path(vs.report(workspace))


def take_screenshot(report: Path) -> None:
    """Save a picture of a report's map and of its first findings, in Chromium."""
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1200, "height": 600})
        page.goto(report.as_uri())
        page.add_style_tag(content=EXCERPT)
        page.locator(".map select").select_option(label="Sex")
        page.locator(".map input").fill(page.locator("[data-place]").first.get_attribute("data-place"))
        page.locator(".map input").blur()
        picture = Image.open(io.BytesIO(page.screenshot(full_page=True)))
    picture.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(DOCS / "report.png", optimize=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--accents", type=Path, metavar="WORKSPACE")
    parser.add_argument("--crema", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    if not (arguments.accents or arguments.crema):
        parser.error("give --accents, --crema or both")
    if arguments.accents:
        draw_selection(arguments.accents)
    if arguments.crema:
        with tempfile.TemporaryDirectory() as folder:
            take_screenshot(report_on_crema(arguments.crema, Path(folder, "CREMA-D")))
