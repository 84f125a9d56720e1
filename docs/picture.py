"""Take the README's picture of a report: python docs/picture.py CREMA_D_FOLDER"""

import io
import shutil
import sys
import tempfile
from pathlib import Path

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
    with tempfile.TemporaryDirectory() as folder:
        take_screenshot(report_on_crema(Path(sys.argv[1]), Path(folder, "CREMA-D")))
