"""`steptrace report`, in headless Chromium. With REPORT_SCREENSHOT=docs/report.png, it retakes that picture."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest
from browser import Browser
from harness import Recorder, Tool, build

MARKUP = [
    "</script><script>window.ran = 1</script>",
    '"><img src=x onerror="window.ran = 1">',
    "' onmouseover='window.ran = 1",
    "<!-- &lt; </table></style> 🦀",
]
OPS = "#ops .scroll:first-of-type"


@pytest.fixture(scope="module")
def browser(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Browser]:
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


def report(tool: Tool, data: Path) -> Path:
    page = data.with_suffix(".html")
    tool("report", data, "-o", page)
    return page


@pytest.fixture(scope="module")
def training(record: Recorder) -> Path:
    arguments = ["--workers", "4", "--steps", "80", "--fault", "slow-op", "--seed", "3"]
    return record(build("-p", "dataflow", "--bin", "dataflow"), *arguments, env={"STEPTRACE_HOST": "node1"})


@pytest.fixture(scope="module")
def page(tool: Tool, training: Path) -> Path:
    return report(tool, training)


def test_the_page_loads_alone_and_agrees_with_explain(browser: Browser, tool: Tool, training: Path, page: Path) -> None:
    browser.open(page, height=1360)
    browser.screenshot(Path(os.environ.get("REPORT_SCREENSHOT") or page.with_suffix(".png")))
    assert (browser.requests(), browser.errors()) == ([page.as_uri()], [])
    assert browser.each("#findings p")[0] == tool.json("explain", training)["text"]
    assert [len(browser.each(selector)) for selector in (".chart", ".chart.main a")] == [2, 80]
    lanes = browser.each("#slow-0 .lanes div", "it.firstChild.textContent.trim()")
    assert len(lanes) > 4 and set(lanes) == {f"rank {rank}" for rank in range(4)}
    widths = browser.each("#slow-0 .track i", "parseFloat(it.style.width)")
    assert sum(widths) == pytest.approx(100, abs=0.5)
    assert browser.each(".matrix td[title]")


def test_a_request_or_a_script_error_would_be_seen(browser: Browser, tmp_path: Path) -> None:
    (tmp_path / "bad.html").write_text("<link rel=stylesheet href=other.css><script>missing()</script>")
    browser.open(tmp_path / "bad.html")
    assert (tmp_path / "other.css").as_uri() in browser.requests()
    assert "missing is not defined" in str(browser.errors())


def test_tables_sort_by_value_both_ways(browser: Browser, page: Path) -> None:
    browser.open(page)
    rows = sorted(browser.each(f"{OPS} tbody tr"))
    for descending in (True, False):
        browser.click(f"{OPS} th:nth-child(6)")
        means = browser.each(f"{OPS} td:nth-child(6)", "Number(it.dataset.n)")
        assert len(set(means)) > 5 and means == sorted(means, reverse=descending)
    browser.click(f"{OPS} th:first-child")
    initials = [name[0].lower() for name in browser.each(f"{OPS} td:first-child")]
    assert initials == sorted(initials)
    assert (sorted(browser.each(f"{OPS} tbody tr")), browser.errors()) == (rows, [])


def test_a_bar_opens_its_step(browser: Browser, page: Path) -> None:
    browser.open(page)
    assert browser.each("#slow-2", "it.open") == [False]
    browser.click('.chart a[href="#slow-2"]')
    assert browser.each("#slow-2", "it.open") == [True]


def test_the_page_fits_a_phone(browser: Browser, page: Path) -> None:
    browser.open(page, width=390)
    assert browser.evaluate("document.documentElement.scrollWidth") <= 390


def test_names_stay_text(browser: Browser, tool: Tool, record: Recorder) -> None:
    page = report(tool, record("markup", *MARKUP, env={"STEPTRACE_HOST": MARKUP[0], "STEPTRACE_RUN": MARKUP[3]}))
    browser.open(page)
    for column in (1, 2):
        assert {*MARKUP, "nul\\0inside"} <= set(browser.each(f"{OPS} td:nth-child({column})"))
    tips = "\n".join(browser.each("[title]", "it.title"))
    assert all(name in tips for name in MARKUP)
    assert browser.each("#loss td:nth-child(2)") == [MARKUP[0]]
    assert (len(browser.each("script")), browser.each("img, [onerror], [onmouseover]")) == (1, [])
    assert (browser.evaluate("window.ran"), browser.requests(), browser.errors()) == (None, [page.as_uri()], [])
