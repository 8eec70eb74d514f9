"""The report of a team, which has every kind of table, in Chromium."""

import base64
import csv
import random
import re

import pytest

from tests.kit.browser import chromium, tab
from tests.kit.bundles import publish_team
from training.evaluate import main
from training.evaluation.comparison import STRATEGIES
from training.evaluation.strategies import RIVALS

pytestmark = pytest.mark.slow

CLASSES = ("low", "a_class_whose_name_is_long_and_has_no_place_to_break_it_at_all")
SMALLEST_PX = 11

SIDEWAYS = """() => [document.documentElement, ...document.querySelectorAll("section, .scroll, tbody th, td")]
    .filter((each) => each.scrollWidth > each.clientWidth + 1).map((each) => each.textContent.slice(0, 80))"""
TEXT_SIZES = """() => [...document.querySelectorAll("main *")]
    .map((each) => parseFloat(getComputedStyle(each).fontSize))"""
TITLES = """() => [...document.querySelectorAll("td")].filter((cell) => cell.checkVisibility()).map((cell) => [
    getComputedStyle(cell, "::before").content,
    JSON.stringify(cell.closest("table").rows[0].cells[cell.cellIndex].textContent)])"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("report"), random.Random(0)
    with (folder / "rows.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*CLASSES, "junior", "senior", "label", "expert:junior", "expert:senior", "split"])
        for split in ["test", "validation"] * 150:
            score, skills = chance.random(), [chance.uniform(0.6, 1), chance.uniform(0.8, 1)]
            truth = chance.random() < score
            answers = [CLASSES[truth == (chance.random() < skill)] for skill in skills]
            writer.writerow([1 - score, score, *skills, CLASSES[truth], *answers, split])
    for name in ("default", "other"):
        publish_team(folder, name, classes=CLASSES)
    paths = ["--store", folder, "--data", folder / "rows.csv", "--html", folder / "report.html"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("training.evaluation.comparison._CURVE_POINTS", 2)
        main([*map(str, paths), "--current-threshold", "0.7", "--against", "other"])
    return (folder / "report.html").as_uri()


@pytest.fixture(scope="module")
def page(report):
    with chromium() as browser, tab(browser) as page:
        page.goto(report)
        yield page


def smallest_text(chart):
    """In pixels on the screen. Matplotlib draws each word from glyphs of size 100, and scales it."""
    svg = base64.b64decode(chart.get_attribute("src").partition(",")[2]).decode()
    points = 100 * min(float(scale) for scale in re.findall(r"scale\(([\d.]+) -[\d.]+\)", svg))
    return points * chart.bounding_box()["width"] / float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1])


@pytest.mark.parametrize("width", [360, 390, 700, 1280])
def test_all_of_it_can_be_read_without_zooming_or_scrolling_sideways(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    charts = page.locator(".chart img").all()
    assert (len(charts), page.locator("table").count()) == (4, 5)
    assert min(map(smallest_text, charts)) >= SMALLEST_PX
    assert min(page.evaluate(TEXT_SIZES)) >= SMALLEST_PX
    assert page.evaluate(SIDEWAYS) == []


def test_on_a_phone_each_figure_carries_the_title_of_its_own_column(page):
    page.set_viewport_size({"width": 390, "height": 800})
    shown, wanted = zip(*page.evaluate(TITLES), strict=True)
    assert shown == wanted


@pytest.mark.parametrize(("scheme", "background"), [("dark", "rgb(12, 13, 17)"), ("light", "rgb(248, 249, 251)")])
def test_the_page_follows_the_readers_colour_scheme(page, scheme, background):
    page.emulate_media(color_scheme=scheme)
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == background


def test_the_verdict_and_every_tile_name_the_cheapest_rival_in_the_table(page):
    rows = page.locator(".strategies tbody tr:not(.ours, .yardstick)").all()
    costs = [float(row.locator("td span").first.text_content()) for row in rows]
    assert costs == sorted(costs)
    assert rows[0].locator("mark").text_content() == "Cheapest rival"
    rival = RIVALS[next(name for name, title in STRATEGIES.items() if title in rows[0].text_content())]
    tiles = page.locator(".tiles small").all_text_contents()
    assert [rival in each for each in tiles] == [True] * 5
    assert tiles[1] == f"{costs[0]:.2f} with {rival}"
    assert rival in page.locator("#verdict").text_content().replace("best expert", "expert")
