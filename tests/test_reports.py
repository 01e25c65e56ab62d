"""Reports, in a real browser with no network."""

import shutil

import pytest

import tallwide
from conftest import make_frame

HOSTILE = "<script>document.title='x'</script> $\\frac{$ é"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_each_report_shows_its_answer_and_plots_offline(cluster, tmp_path):
    from playwright.sync_api import sync_playwright

    frame = make_frame(1200).rename(columns={"a": HOSTILE}).replace("red", HOSTILE)
    results = [
        tallwide.train(frame, "y", out=tmp_path / "train"),
        tallwide.study.size(
            frame, "y", out=tmp_path / "size", study={"segment": "colour"}, train={"folds": 1}
        ),
        tallwide.study.noise(frame, "y", out=tmp_path / "noise", model="linear"),
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for result in results:
            page, requests = browser.new_context(offline=True).new_page(), []
            page.on("request", lambda request, requests=requests: requests.append(request.url))
            page.goto(f"file://{result.out}/report.html")
            assert page.inner_text("main > p >> nth=0").split()[:8] == str(result).split()[:8]
            assert min(page.eval_on_selector_all("img", "all => all.map(it => it.naturalWidth)")) > 300
            assert not page.query_selector("script") and len(requests) == 1
            assert result is results[2] or HOSTILE in page.text_content("main")
        browser.close()
