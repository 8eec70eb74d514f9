"""The reviewer's page takes no answer that wasn't meant, and keeps up with a quick reviewer."""

import pytest
from playwright.sync_api import expect

from tests.kit.browser import PHONE
from tests.kit.bundles import publish, publish_text
from tests.kit.console import MANY, MARKUP, button, defer, labels, look, press, see, sign_in
from tests.kit.server import eventually

pytestmark = pytest.mark.databases("sqlite")


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def stop_clock(page):
    """Time then passes only by `page.clock.run_for`, so a busy machine can't stretch a double click."""
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 5)


def hold_both(page, server):
    """Signs in, and waits until the second case is loaded behind the first."""
    with page.expect_response(lambda reply: "/reviews/queue?" in reply.url and reply.json()["taken"] == 2):
        sign_in(page, server)
    look(page)


def test_space_scrolls_the_next_case_however_a_button_was_pressed(serve, store, page):
    publish_text(store, "texts")
    server = serve("--model", "texts")
    cases = [server.predict({"text": "my card " * 3000})["id"] for _ in range(4)]
    sign_in(page, server)
    dog, unanswerable = (page.get_by_role("button", name=name) for name in ("dog", "Unanswerable"))
    look(page, cases[0])
    for act, case in zip([dog.click, unanswerable.click, lambda: dog.press("Enter")], cases[1:], strict=True):
        act()
        press(page, case, "Enter")
        page.keyboard.press("Space")
        expect(page.get_by_role("group", name="Text")).not_to_have_js_property("scrollTop", 0)
        expect(page.locator("#case-note")).to_contain_text(case)
    assert labels(server, cases[2:]) == ["dog", None]


@pytest.mark.parametrize("classes", [("cat", "dog", "tiger cat"), MANY[-20:], MANY], ids=["keys", "list", "search"])
def test_a_slow_double_click_answers_one_case(serve, store, page, classes):
    publish(store, "some", classes=classes)
    server = serve("--model", "some")
    cases = defer(server, 2)
    page.clock.install()
    hold_both(page, server)
    stop_clock(page)
    if len(classes) > 10:
        page.keyboard.type("tiger")
    page.clock.run_for(400)
    spot = middle(page.locator("#picker").get_by_text("tiger cat"))
    page.mouse.click(*spot)
    expect(page.locator("#case-note")).to_contain_text(cases[1])
    page.clock.run_for(400)
    page.mouse.click(*spot)
    # Nor does a press count that began too soon and ended late.
    page.mouse.down()
    page.clock.run_for(1000)
    page.mouse.up()
    expect(page.locator("#answered")).to_have_text("1")
    expect(page.locator("#case-note")).to_contain_text(cases[1])


@pytest.mark.parametrize("device", [{}, PHONE], ids=["desktop", "phone"])
def test_no_banner_notice_or_change_of_case_moves_a_button(serve, new_page, device):
    server, page = serve("--show-model-label", "--lease-seconds", 3), new_page(**device)
    cases = defer(server)
    sign_in(page, server)
    look(page, cases[0])
    places = "buttons => buttons.map(each => each.getBoundingClientRect().toJSON())"
    buttons = page.locator("#picker button, #skip, #unanswerable, #correct")
    before = buttons.evaluate_all(places)
    press(page, cases[0], "1")
    see(page, "Nothing to review")
    assert buttons.evaluate_all(places) == before
    page.keyboard.press("u")
    page.evaluate("import('./static/review/status.js').then(({ notify }) => notify('A long notice. '.repeat(40)))")
    page.context.set_offline(True)
    expect(page.get_by_text("A long notice")).to_be_in_viewport(ratio=0.1)
    expect(page.locator("#connection")).to_be_in_viewport(ratio=0.99)
    assert buttons.evaluate_all(places) == before


def test_a_click_on_buttons_that_have_just_moved_is_ignored(serve, page):
    server = serve()
    cases = defer(server, 2)
    page.clock.install()
    hold_both(page, server)
    stop_clock(page)
    page.evaluate("() => { window.resized = new Promise(resolve => addEventListener('resize', () => resolve())) }")
    page.set_viewport_size({"width": 600, "height": 700})
    page.evaluate("resized")
    page.mouse.click(*middle(page.get_by_role("button", name="cat")))
    expect(page.locator("#case-note")).to_contain_text(cases[0])

    page.evaluate(
        "import('./static/review/status.js').then(({ notify }) => ['Older', 'Newer'].map(each => notify(each)))"
    )
    page.get_by_role("button", name="Dismiss").first.dblclick()
    expect(page.locator("#notices span")).to_have_text(["Older"])


def test_enter_answers_after_the_image_is_zoomed_or_dragged_and_alt_z_undoes_a_skip(serve, store, page):
    publish(store, "many", classes=MANY)
    server = serve("--model", "many")
    cases = defer(server, 3)
    sign_in(page, server)
    image = page.get_by_role("group", name="Image")
    for case, act in zip(cases, [page.get_by_label("Zoom in").click, image.dblclick, image.focus], strict=True):
        look(page, case)
        page.keyboard.type("cat")
        act()
        page.keyboard.press("Enter")
    see(page, "Nothing to review")
    assert labels(server, cases) == ["tiger cat"] * 3
    (skipped,) = defer(server, 1)
    press(page, skipped, "Alt+s")
    see(page, "Only skipped cases are left")
    page.keyboard.press("z")
    expect(page.get_by_role("button", name="Undo skip")).to_be_visible()
    page.keyboard.press("Alt+z")
    look(page, skipped)


def test_search_puts_whole_words_first_and_ignores_punctuation(shared, page):
    names = ["catamaran", "polecat", "cat bear", "tiger cat", "potter's wheel", "jack-o'-lantern", "T-shirt"]
    names += ["sweatshirt"]
    names += ["Crème_brûlée", "smørrebrød", "C", "C++", "C#", "-1", "1", "+", "wolf spider", "timber wolf, wolf"]
    expected = {
        "cat": ["tiger cat", "cat bear", "catamaran", "polecat"],
        "potters wheel": ["potter's wheel"],
        "wheel POTTER\N{RIGHT SINGLE QUOTATION MARK}S": ["potter's wheel"],
        "jack o lantern": ["jack-o'-lantern"],
        "tshirt": ["T-shirt", "sweatshirt"],
        "creme brulee": ["Crème_brûlée"],
        "smorre": ["smørrebrød"],
        "wolf": ["timber wolf, wolf", "wolf spider"],
        "-1": ["-1", "1"],
        "+": ["+", "C++"],
        "(": [],
    }
    page.goto(f"{shared.url}/healthz")  # Any page of the service's can import its modules.
    search = (
        "([names, texts]) => import('./static/review/search.js').then(({ searcher }) => texts.map(searcher(names)))"
    )
    assert page.evaluate(search, [names, list(expected)]) == list(expected.values())
    assert [found[0] for found in page.evaluate(search, [names, names])] == names


def test_a_note_goes_with_its_own_case_and_typing_it_answers_nothing(serve, page):
    server = serve("--lease-seconds", 1.5)  # The page then polls twice a second.
    first, second, third = defer(server, 3)
    sign_in(page, server)
    press(page, first, "n")
    page.keyboard.type("1 sx")
    page.keyboard.insert_text(f"\x01{MARKUP}")
    page.keyboard.press("Enter")
    press(page, first, "2")
    look(page, second)
    expect(page.get_by_label("Note")).to_be_hidden()

    page.keyboard.press("u")
    press(page, "You answered “dog”", "n")
    page.keyboard.press("End")
    page.keyboard.type(" too")
    button(page, "Keep answer").click()
    press(page, second, "n")
    expect(page.get_by_label("Note")).to_have_value("")
    page.keyboard.type("half")
    server.post("/reviews/cancel", ids=[second])
    look(page, third)
    expect(page.locator("#notices")).to_contain_text("Your note was: “half”")
    page.keyboard.type("3")
    expect(page.get_by_label("Note")).to_have_value("3")
    page.keyboard.press("Escape")
    press(page, third, "s")
    eventually(lambda: [each["note"] for each in server.get(f"/reviews/{third}/history")] == ["3"])
    assert labels(server, [first, second, third]) == ["dog", None, None]
    page.goto(f"{server.url}/?id={first}")
    expect(page.locator("#decision-history p")).to_have_text(f"1 sx {MARKUP} too")
