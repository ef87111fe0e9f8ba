"""A report, in real Chromium."""

import re
import shutil
from pathlib import Path

import pytest

import safehelm

NAME = "<img src=x onerror=alert(1)> $\\frac$ {{ 7 }}"


@pytest.mark.slow
def test_a_page_works_offline_prints_and_keeps_names_as_text():
    small = {"task.seconds": 0.4, "learner.envs": 16, "learner.minibatch": 64, "log_every": 1}
    run = safehelm.train("cartpole", steps=3000, out=NAME, settings=small, progress=False)
    path = safehelm.report(run, episodes=50, progress=False)
    scored = safehelm.evaluate([run, "cartpole:lqr", "cartpole:random"], 50, progress=False)
    assert path == Path("report-1.html")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on the path")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, asked, faults = browser.new_context(offline=True).new_page(), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", faults.append)
        page.goto(path.resolve().as_uri())
        assert ([url for url in asked if not url.startswith("data:")], faults) == ([page.url], [])
        headings = ["Verdict", "Scores", "Safety", "Learning", "Robustness", "One episode"]
        assert page.locator("h2").all_inner_texts() == [*headings, "To repeat it"]
        assert page.inner_text("h1") == f"cartpole: {NAME}"
        assert (
            page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
        )
        first = page.locator("table").first.locator("tbody tr td:nth-child(4)").all_inner_texts()
        shown = [float(text.split()[0]) for text in first]
        assert shown == pytest.approx([x.metrics["return"].mean for x in scored], abs=0.06)

        page.emulate_media(media="print")
        page.set_viewport_size({"width": 700, "height": 990})  # A4, within its margins
        assert page.evaluate("document.documentElement.scrollWidth") <= 700
        assert page.is_visible("img.paper")
        assert 2 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 6
