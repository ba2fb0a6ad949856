"""The HTML report in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

import bayestransport as bt
from tests.reporting import kinds

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]
WIDTHS = (1280, 360)
OPTIONS = {
    "harbor": {"threshold": 5, "cost": 100, "value": 20},
    "awkward": {"scope": {"population": kinds.SCRIPT}, "threshold": 2, "sensitivity": False},
    "survival": {"sensitivity": False},
    "prediction": {},
}
# A headless window cannot be as narrow as a phone, so each page gets a frame of its own.
PROBE = """<pre id="found"></pre><script>
onload = () => {
  const found = {};
  for (const frame of document.querySelectorAll("iframe")) {
    const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
    all("details").forEach(fold => fold.open = true);
    const sticksOut = text => {
      const own = text.getBoundingClientRect(), box = text.closest("svg").getBoundingClientRect();
      return own.left < box.left - 1 || own.right > box.right + 1
        || own.top < box.top - 1 || own.bottom > box.bottom + 1;
    };
    found[frame.name] = {
      overflow: [page.documentElement, ...all(".table")]
        .filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.innerText),
      clipped: all("svg text").filter(sticksOut).map(text => text.textContent),
      requests: frame.contentWindow.performance.getEntriesByType("resource").map(r => r.name),
      active: all("script, [src], [href]:not([href^='#'], [href^='data:'])").length,
      figures: all("svg").length,
      text: page.body.innerText,
      drawn: all("svg text").map(text => text.textContent),
    };
  }
  document.getElementById("found").textContent = JSON.stringify(found);
};
</script>"""

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("pages"), []
    for name, options in OPTIONS.items():
        bt.write_report(kinds.KINDS[name](), folder / "page.html", **options)
        # Without its policy, which would hide a script or a request that got in.
        page = re.sub(r"<meta http-equiv.*", "", (folder / "page.html").read_text("utf-8"))
        frames += [
            f'<iframe name="{name} {width}" width="{width}" srcdoc="{html.escape(page)}"></iframe>'
            for width in WIDTHS
        ]
    (probe := folder / "probe.html").write_text(
        f'<!DOCTYPE html><meta charset="utf-8">{PROBE}{"".join(frames)}', "utf-8"
    )
    command = [CHROMIUM, *FLAGS, f"--user-data-dir={folder / 'profile'}", "--hide-scrollbars"]
    dom = subprocess.run(
        [*command, "--dump-dom", probe.as_uri()], capture_output=True, check=True, timeout=180
    ).stdout.decode()
    return json.loads(html.unescape(re.search(r'<pre id="found">(.*?)</pre>', dom, re.S)[1]))


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", OPTIONS)
def test_a_page_fits_and_stands_alone(seen, name, width):
    page = seen[f"{name} {width}"]
    assert page["figures"] >= 4
    assert page["overflow"] == []
    assert page["clipped"] == []
    assert page["requests"] == []
    assert page["active"] == 0


def test_labels_stay_text(seen):
    page = seen["awkward 1280"]
    for label in (kinds.SCRIPT, kinds.MATH, kinds.FORMULA):
        assert label in page["text"]
        assert any(label in text for text in page["drawn"])
