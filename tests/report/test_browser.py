"""The pages as Chromium lays them out, at the width of a phone and of a desktop."""

import json
import os
import re
import shutil
import subprocess
from html import escape, unescape

import pytest

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")

PHONE, DESKTOP = 360, 1200
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
# A window cannot be as narrow as a phone, but a frame can.
MEASURE = """<pre id="found"></pre><script>onload = () => found.textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({name, width, contentDocument: page}) => {
    page.querySelectorAll("details").forEach(folded => folded.open = true);
    return {
      name, width: +width,
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      images: [...page.images].map(image => ({
        alt: image.alt, scale: image.naturalWidth && image.width / image.naturalWidth})),
      checks_end: page.querySelector(".checks").getBoundingClientRect().bottom,
      addresses: [...page.querySelectorAll("[src], [href]")]
        .map(each => each.getAttribute("src") ?? each.getAttribute("href"))
        .filter(to => !to.startsWith("data:") && !page.getElementById(to.slice(1))),
      scripts: page.scripts.length,
    };
  }))</script>"""


@pytest.fixture(scope="module")
def layouts(documents, tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    frames = (
        f'<iframe name="{name}" width="{width}" srcdoc="{escape(document)}"></iframe>'
        for name, document in documents.items()
        for width in (PHONE, DESKTOP)
    )
    harness = folder / "frames.html"
    harness.write_text(f'<meta charset="utf-8">{"".join(frames)}{MEASURE}', "utf-8")
    command = [CHROMIUM, *FLAGS, f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    shown = subprocess.run(
        [*command, harness.as_uri()], capture_output=True, timeout=300, check=True
    )
    found = json.loads(unescape(re.search('<pre id="found">(.*?)</pre>', shown.stdout.decode())[1]))
    assert len(found) == 2 * len(documents)
    return found


def test_no_page_scrolls_sideways(layouts):
    assert [(each["name"], each["width"]) for each in layouts if each["overflow"]] == []


def test_every_figure_loads_and_is_large_enough_to_read(layouts, pages):
    for layout in layouts:
        assert len(layout["images"]) == len(pages[layout["name"]].figures)
        assert all(image["alt"] and image["scale"] > 0.7 for image in layout["images"])


def test_the_checks_fit_on_the_first_screen_of_a_desktop(layouts):
    assert max(each["checks_end"] for each in layouts if each["width"] == DESKTOP) < 700


def test_nothing_is_fetched_or_run_and_every_link_has_a_target(layouts):
    assert all(each["addresses"] == [] and each["scripts"] == 0 for each in layouts)
