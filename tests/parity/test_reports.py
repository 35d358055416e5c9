import csv
import html
import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from rich.console import Console

from caffe_py.parity import reports

HOSTILE = "=</td><script>alert(1)</script>[bold]\\033[2J"
BROWSER_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
DRIVER = """<iframe src="report.html" onload="
  const page = this.contentDocument;
  [...page.querySelectorAll('th button')].find((b) => b.textContent == 'Own error').click();
  document.body.textContent = JSON.stringify({
    verdict: page.querySelector('h1').textContent,
    worst: [...page.querySelectorAll('tbody tr')].slice(0, 2).map((r) => r.cells[1].textContent),
    heat: [...page.images].map((image) => image.naturalWidth),
    boxes: page.querySelectorAll('rect.mine').length > 0,
  });
"></iframe>"""


@pytest.fixture(scope="module")
def failing(ssd, dumps):
    return ssd.check(dumps["two_faults.npz"])


@pytest.fixture
def hostile(small):
    model = small(f"{HOSTILE} Convolution data c")
    return model.check(model.port() | {"c": np.full((1, 4, 8, 8), np.nan)})


def test_json(failing):
    report = json.loads(reports.to_json(failing))
    assert report["passed"] is False
    assert report["diverged"] == [["pool2"], ["conv6_mbox_priorbox"]]
    pool = next(layer for layer in report["layers"] if layer["name"] == "pool2")
    assert pool["cause"]["kind"] == "pooling_method" and len(pool["own"]["worst_index"]) == 4


def test_csv(failing):
    rows = list(csv.DictReader(io.StringIO(reports.to_csv(failing))))
    assert len(rows) == len(failing.layers)
    failed = [row["layer"] for row in rows if row["status"] == "failed"]
    assert failed == ["pool2", "conv6_mbox_priorbox"]


def test_names_stay_text_and_nans_stay_valid(hostile):
    assert "NaN" not in re.sub('".*"', "", reports.to_json(hostile))
    assert list(csv.reader(io.StringIO(reports.to_csv(hostile))))[2][0].startswith("'=")
    assert "<script>alert" not in reports.to_html(hostile)
    console = Console(file=io.StringIO())
    reports.print_report(hostile, console)
    assert "[bold]\\x1b[2J" in console.file.getvalue()


def test_the_page_needs_no_other_file(failing):
    sources = re.findall('(?:src|href)="(.{5})', reports.to_html(failing))
    assert set(sources) == {"data:"}


def test_the_page_works_in_a_browser(failing, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("chromium is not on PATH")
    (tmp_path / "report.html").write_text(reports.to_html(failing), encoding="utf-8")
    (tmp_path / "driver.html").write_text(DRIVER)
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    command = [
        *(browser, *BROWSER_FLAGS, *["--no-sandbox"] * is_root, "--allow-file-access-from-files"),
        *(f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"),
        (tmp_path / "driver.html").as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", page, re.DOTALL)[1]))
    assert "2 layers diverged" in seen["verdict"]
    assert seen["worst"] == ["pool2", "conv6_mbox_priorbox"]
    assert len(seen["heat"]) == 2 and all(seen["heat"]) and seen["boxes"]
