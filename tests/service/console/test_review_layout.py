"""The reviewer's page shows the whole of a case, as text, on a screen of any size."""

import base64
import json
import random

import pytest
from playwright.sync_api import expect

from model_store.inputs import Feature, RowSpec
from tests.kit.browser import PHONE
from tests.kit.bundles import HARD, picture, publish, publish_scores, publish_team, publish_text, team_row
from tests.kit.console import CONTEXT, MANY, MARKUP, defer, labels, look, press, see, sign_in

pytestmark = pytest.mark.databases("sqlite")

_PLACE_OF = """(node, word) => {
    const range = new Range(), start = node.textContent.indexOf(word);
    range.setStart(node.firstChild, start);
    range.setEnd(node.firstChild, start + word.length);
    return range.getBoundingClientRect().toJSON();
}"""
SHOWN = [MARKUP, str(2**63 - 1), '[{"sku":"a"}]', CONTEXT["message"]]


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
