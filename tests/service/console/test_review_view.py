"""The reviewer's page takes no answer that wasn't meant, and keeps up with a quick reviewer."""

import base64
import json
import random

import pytest
from playwright.sync_api import expect

from model_store.inputs import Feature, RowSpec
from tests.kit.browser import PHONE
from tests.kit.bundles import HARD, picture, publish, publish_scores, publish_team, publish_text, team_row
from tests.kit.console import MARKUP, button, defer, labels, look, press, see, sign_in
from tests.kit.server import eventually

pytestmark = pytest.mark.databases("sqlite")

MANY = (*(f"sea lion {number}" for number in range(60)), "catamaran", "tiger cat", "Persian cat")
_PLACE_OF = """(node, word) => {
    const range = new Range(), start = node.textContent.indexOf(word);
    range.setStart(node.firstChild, start);
    range.setEnd(node.firstChild, start + word.length);
    return range.getBoundingClientRect().toJSON();
}"""
CONTEXT = {MARKUP: MARKUP, "order": 2**63 - 1, "items": [{"sku": "a"}], "message": "Where is my card?\n" * 60}
SHOWN = [MARKUP, str(2**63 - 1), '[{"sku":"a"}]', CONTEXT["message"]]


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


@pytest.mark.parametrize(("device", "screens"), [({}, 1.5), (PHONE, 5)], ids=["desktop", "phone"])
def test_a_wide_row_is_dense_in_the_bundles_order_and_filtered(serve, store, new_page, device, screens):
    names = ["z", "10", "2", *(f"feature{number}" for number in range(121))]
    publish(store, "wide", spec=RowSpec(features=tuple(Feature(name=name) for name in names)))
    server, page = serve("--model", "wide"), new_page(**device)
    values = dict.fromkeys(random.Random(0).sample(names, len(names)), 0.030257) | {"z": 0.3, "10": 0.9, "2": 0}
    cases = defer(server, 2, {"features": values})
    sign_in(page, server)
    look(page, cases[0])
    expect(page.get_by_role("rowheader")).to_have_text(names)
    table = page.get_by_role("group", name="Features", exact=True)
    assert table.evaluate("node => node.scrollHeight / node.clientHeight") < screens

    # Neither its digits nor its "u" is taken for a key.
    page.keyboard.type("/feature120, z")
    page.keyboard.press("Enter")
    press(page, cases[0], "3")
    look(page, cases[1])
    expect(page.get_by_role("rowheader")).to_have_text(["z", "feature120"])
    expect(table).to_contain_text("2 of 124 features")
    page.keyboard.press("/")
    page.keyboard.press("Escape")
    expect(page.get_by_role("rowheader")).to_have_count(124)


@pytest.mark.parametrize("keyboard", ["resizes", "covers"])
def test_a_phones_keyboard_leaves_the_photo_and_three_matches_in_view(serve, store, new_page, keyboard):
    publish(store, "many", classes=MANY)
    server, page = serve("--model", "many"), new_page(**PHONE)
    cases = defer(server, 1, picture(confidence=0.4, size=(400, 300)))
    sign_in(page, server)
    look(page, cases[0])
    if keyboard == "resizes":
        page.set_viewport_size({"width": 360, "height": 340})
    else:
        page.evaluate("""Object.defineProperty(visualViewport, "height", { value: 340 });
                         visualViewport.dispatchEvent(new Event("resize"))""")
    page.keyboard.type("cat")
    expect(page.locator(".top-bar")).to_be_hidden()
    image, matches = page.get_by_alt_text("The image to classify"), page.get_by_role("option").all()
    assert (image.bounding_box()["width"] > 170, len(matches)) == (True, 3)
    for part in [image, *matches, page.get_by_role("button", name="Unanswerable")]:
        expect(part).to_be_in_viewport(ratio=0.95)
        assert part.bounding_box()["y"] + part.bounding_box()["height"] <= 340


def test_a_small_screen_has_room_for_the_text_and_a_short_window_hides_nothing(serve, store, new_page, tmp_path):
    publish_text(store, "texts")
    publish(store, "many", classes=MANY)
    rules = json.dumps("A rule.\n" * 6)
    (tmp_path / "experts.toml").write_text(f'[people]\nkind = "queue"\ninstructions = {rules}')

    def open_case(model, content, **device):
        database = f"sqlite:///{tmp_path}/{model}.db"
        server = serve("--model", model, "--experts", tmp_path / "experts.toml", "--database", database)
        page = new_page(**device)
        (case,) = defer(server, content=content | {"context": CONTEXT})
        sign_in(page, server)
        look(page, case)
        for part in ("#add-note", "summary", "#counts", "#context", "#case-body", "#skip"):
            expect(page.locator(part)).to_be_in_viewport(ratio=0.95)
        return page

    phone = open_case("texts", {"text": "my card " * 300}, **PHONE | {"viewport": {"width": 390, "height": 664}})
    assert phone.locator(".passage").bounding_box()["height"] > 8 * 24
    phone.locator("summary").tap()
    for part in ("#add-note", "summary", "#guide-text"):
        expect(phone.locator(part)).to_be_in_viewport(ratio=0.95)

    window = open_case("many", {"image": base64.b64encode(HARD).decode()}, viewport={"width": 1100, "height": 420})
    expect(window.get_by_role("combobox")).to_be_focused()
    expect(window.get_by_label("Zoom in")).to_be_in_viewport(ratio=0.95)


def test_the_teams_instructions_and_descriptions_are_shown_as_text(serve, store, page, tmp_path):
    publish_team(store, "team")
    note = json.dumps(MARKUP)
    (tmp_path / "experts.toml").write_text(f"""
        [senior]
        kind = "queue"
        c0 = 0.9
        instructions = "For seniors."
        [junior]
        kind = "queue"
        c0 = 0.01
        instructions = {note}
        classes = {{ DOG = {note}, fox = {{ examples = ["a vixen"] }} }}
    """)
    server = serve("--model", "team", "--experts", tmp_path / "experts.toml")
    cases = defer(server, 1, team_row(junior=0.95, senior=0.95))
    page.goto(f"{server.url}/review?expert=junior")
    page.get_by_label("Your name").fill("ada")
    page.keyboard.press("Enter")
    look(page, cases[0])
    guide = page.get_by_role("group", name="Instructions").last
    expect(guide.locator("p")).to_have_text([MARKUP, f"dog: {MARKUP}", "fox: For example: “a vixen”"])
    expect(page.get_by_role("button", name="dog")).to_contain_text(MARKUP)
    expect(page.locator("#workspace img")).to_have_count(0)
    page.locator("summary").click()
    expect(page.locator("#guide-text")).to_be_hidden()


@pytest.mark.parametrize("device", [{}, PHONE], ids=["desktop", "phone"])
def test_a_text_is_shown_whole_as_it_was_written(serve, store, new_page, device):
    publish_text(store, "texts")
    server, page = serve("--model", "texts"), new_page(**device)
    texts = [f"First line\nsecond\n\nשלום עולם!\n{MARKUP}", "my card " * 5000 + "x" * 500 + " END"]
    cases = [server.predict({"text": text})["id"] for text in texts]
    sign_in(page, server)
    look(page, cases[0])
    passage = page.get_by_role("group", name="Text")
    assert passage.text_content() == texts[0]
    expect(passage.locator("img, b")).to_have_count(0)
    first, second, hebrew, mark = (
        passage.locator("p").evaluate(_PLACE_OF, each) for each in ("First", "second", "שלום", "!")
    )
    assert (first["left"], first["top"] < second["top"]) == (second["left"], True)
    assert first["right"] < mark["left"] < hebrew["left"]

    press(page, cases[0], "2")
    look(page, cases[1])
    assert passage.text_content() == texts[1]
    assert passage.evaluate("node => node.scrollWidth <= node.clientWidth && node.scrollHeight > node.clientHeight")
    passage.evaluate("node => node.scrollTo(0, node.scrollHeight)")
    box = passage.bounding_box()
    assert box["y"] < passage.locator("p").evaluate(_PLACE_OF, "END")["bottom"] <= box["y"] + box["height"]
    press(page, cases[1], "1")
    see(page, "Nothing to review")
    assert labels(server, cases) == ["dog", "cat"]


def test_a_context_is_text_beside_its_own_case_and_moves_no_button(serve, new_page):
    server, page = serve(), new_page(**PHONE)
    (plain,) = defer(server)
    (case,) = defer(server, content={"image": base64.b64encode(HARD).decode(), "context": CONTEXT})
    sign_in(page, server)
    look(page, plain)
    context, place = page.get_by_role("group", name="Context"), page.locator("#picker").bounding_box()
    expect(context).to_have_count(0)
    press(page, plain, "1")
    look(page, case)
    assert context.locator("td").all_text_contents() == SHOWN
    assert page.locator("#picker").bounding_box() == place
    assert page.locator("#case-body img").bounding_box()["height"] > 100
    press(page, case, "1")
    see(page, "Nothing to review")
    expect(context).to_have_count(0)
    page.goto(f"{server.url}/?id={case}")
    expect(context.locator("dd")).to_have_text(SHOWN)


def test_the_context_of_scores_is_the_whole_case(serve, store, page):
    publish_scores(store, "scores")
    server = serve("--model", "scores")
    (case,) = defer(server, content={"scores": {"cat": 0.25, "dog": 0.75, "fox": 0}, "context": CONTEXT})
    sign_in(page, server)
    look(page, case)
    assert page.locator("#case td").all_text_contents() == page.locator("#case-body td").all_text_contents() == SHOWN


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
