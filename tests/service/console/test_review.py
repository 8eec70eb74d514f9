import pytest
from PIL import Image
from playwright.sync_api import expect

from model_store.inputs import Feature, RowSpec
from model_store.store import Store
from service.api.callers import create_key
from service.ledger import keys
from tests.kit.browser import PHONE
from tests.kit.bundles import ROW, encoded, publish, row
from tests.kit.console import (
    MARKUP,
    button,
    defer,
    labels,
    look,
    press,
    see,
    sign_in,
    submit,
    wait_until_taken,
)
from tests.kit.server import eventually

pytestmark = pytest.mark.databases("sqlite")


def test_images_are_answered_corrected_skipped_and_marked_by_keyboard(serve, page):
    server = serve()
    cases = defer(server, 4)
    sign_in(page, server)
    look(page, cases[0])
    expect(page.get_by_text("guess")).to_have_count(0)
    page.keyboard.press("2")

    press(page, cases[1], "u")
    see(page, "Correcting")
    page.keyboard.press("Escape")
    press(page, cases[1], "u")
    press(page, "You answered “dog”", "3")

    press(page, cases[1], "s")
    press(page, cases[2], "x")
    expect(page.get_by_role("button", name="Correct last")).to_be_disabled()
    press(page, cases[3], "1")
    see(page, "Only skipped cases are left")
    page.keyboard.press("Enter")
    with page.expect_response("**/answer") as answer:
        press(page, cases[1], "2")
    assert answer.value.json()["reviewer"] == "ada"
    see(page, "Nothing to review")
    assert labels(server, cases) == ["fox", "dog", None, "cat"]


def test_a_sideways_tiff_is_shown_upright_and_zooms(serve, page):
    server = serve("--show-model-label")
    exif = Image.Exif()
    exif[0x0112] = 6
    (case,) = defer(server, content=encoded(Image.new("RGB", (60, 30), (100, 225, 2)), "tiff", exif=exif))
    sign_in(page, server)
    look(page, case)
    expect(page.get_by_text("The model's guess: fox")).to_be_visible()
    image = page.get_by_alt_text("The image to classify")
    fitted = image.bounding_box()
    assert fitted["height"] == pytest.approx(2 * fitted["width"], abs=1)
    page.keyboard.press("+")
    assert image.bounding_box()["width"] == pytest.approx(2 * fitted["width"], abs=1)
    page.keyboard.press("-")
    assert image.bounding_box() == fitted


def test_rows_are_tables_and_digit_classes_sit_on_their_own_keys(serve, store, page):
    publish(store, "digits", spec=ROW, classes=tuple("0123456789"))
    server = serve("--model", "digits")
    cases = defer(server, 3, row(confidence=0.25, label=7))
    sign_in(page, server)
    expect(page.get_by_role("rowheader")).to_have_text(["confidence", "expert_accuracy", "class"])
    expect(page.get_by_role("cell")).to_have_text(["0.25", "0.9", "7"])
    for case, key in zip(cases, "019", strict=True):
        press(page, case, key)
    see(page, "Nothing to review")
    assert labels(server, cases) == ["0", "1", "9"]


def test_a_thousand_classes_are_found_by_typing(serve, store, page):
    classes = (*(f"sea lion {number}" for number in range(997)), "Crème_brûlée", "lioness", "lion")
    publish(store, "many", classes=classes)
    server = serve("--model", "many")
    cases = defer(server, 4)
    sign_in(page, server)
    press(page, cases[0], "Enter")
    for case, typed, arrows in zip(cases, ["lion", "creme bru", "sea 99"], [0, 0, 1], strict=False):
        look(page, case)
        page.keyboard.type(typed)
        for _ in range(arrows):
            page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
    look(page, cases[3])
    page.keyboard.type("xus")
    expect(page.get_by_text("No class matches.")).to_be_visible()
    page.keyboard.press("Enter")
    page.keyboard.press("Alt+s")
    see(page, "Only skipped cases are left")
    assert labels(server, cases) == ["lion", "Crème_brûlée", "sea lion 990", None]


def test_markup_in_classes_features_and_names_stays_text(serve, store, page):
    features = (Feature(name=MARKUP), *ROW.features[1:])
    publish(store, "marked", spec=RowSpec(features=features), classes=(MARKUP, "plain"))
    server = serve("--model", "marked", "--show-model-label")
    cases = defer(server, 2, {"features": {MARKUP: 0.3, "expert_accuracy": 0.9, "class": 0}})
    sign_in(page, server, MARKUP)
    press(page, cases[0], "1")
    look(page, cases[1])
    for place in ("#account", "#picker", "#case-body", "#guess", "#progress"):
        expect(page.locator(place)).to_contain_text(MARKUP)
        expect(page.locator(place).locator("img, b")).to_have_count(0)
    assert labels(server, cases) == [MARKUP, None]


def test_a_held_or_doubled_key_answers_only_the_case_that_was_seen(serve, page):
    server = serve()
    cases = defer(server, 3)
    page.clock.install()
    sign_in(page, server)
    look(page, cases[0])
    page.keyboard.down("1")
    look(page, cases[1])
    page.keyboard.down("1")
    page.keyboard.up("1")

    expect(page.locator("#open")).to_have_text("2")
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    page.keyboard.press("2")
    expect(page.locator("#case-note")).to_contain_text(cases[2])
    page.keyboard.press("2")
    page.clock.resume()
    press(page, cases[2], "3")
    see(page, "Nothing to review")
    assert labels(server, cases) == ["cat", "dog", "fox"]


@pytest.mark.process
def test_answers_outlive_a_killed_server_and_a_closed_tab_and_arrive_in_order(serve, page):
    server = serve("--lease-seconds", 1)
    cases = defer(server, 3)
    sign_in(page, server)
    expect(page.locator("#open")).to_have_text("3")
    with page.expect_response("**/reviews/queue*"):
        look(page, cases[0])
    server.kill()
    page.keyboard.press("1")
    press(page, cases[1], "2")
    page.keyboard.press("u")
    press(page, "You answered “dog”", "3")
    expect(page.locator("#connection")).to_contain_text("3 answers are kept")
    reopened = page.context.new_page()
    page.close()

    server.start()
    sign_in(reopened, server)
    look(reopened, cases[2])
    assert labels(server, cases) == ["cat", "fox", None]

    server.kill()
    reopened.keyboard.press("2")
    see(reopened, "Waiting for the service")
    server.start()
    see(reopened, "Nothing to review")
    assert labels(server, cases) == ["cat", "fox", "dog"]
    expect(reopened.locator("#notices")).to_be_empty()


def test_a_lease_is_renewed_and_an_answer_that_comes_second_is_reported(serve, page):
    server = serve("--lease-seconds", 1)
    (case,) = defer(server)
    sign_in(page, server)
    with page.expect_response("**/renew") as renewal:
        look(page, case)
    assert renewal.value.ok
    page.context.set_offline(True)
    page.keyboard.press("1")
    wait_until_taken(server, 0)
    server.review("dog", "bob")
    page.context.set_offline(False)
    told = f"Your answer “cat” for case {case} was not recorded, since another reviewer answered it first."
    expect(page.get_by_role("alert")).to_contain_text(told)
    expect(page.locator("#answered")).to_have_text("0")
    assert labels(server, [case]) == ["dog"]


def test_cases_go_back_when_the_tab_idles_or_leaves(serve, new_page):
    server = serve()
    cases = defer(server, 2)
    first, second = new_page(), new_page()
    for each in (first, second):
        each.clock.install()
    sign_in(first, server)
    wait_until_taken(server, 2)
    press(first, cases[0], "n")
    first.keyboard.type("A tail?")
    sign_in(second, server, "bob")
    see(second, "All taken")

    first.clock.fast_forward("11:00")
    see(first, "Paused")
    second.clock.fast_forward(2000)
    expect(second.get_by_alt_text("The image to classify")).to_be_visible()
    expect(second.locator("#open")).to_have_text("2")
    wait_until_taken(server, 2)
    second.goto("about:blank")
    wait_until_taken(server, 0)
    button(first, "Resume").click()
    look(first, cases[0])
    expect(first.get_by_label("Note")).to_have_value("A tail?")
    expect(first.get_by_label("Note")).not_to_be_focused()


def test_a_reviewers_own_cases_are_not_called_anothers_and_can_be_taken_over(serve, page):
    server = serve()
    page.clock.install()
    page.route("**/claim", lambda route: route.fulfill(status=204))  # So that her other device is first.
    sign_in(page, server)
    see(page, "Nothing to review")
    (case,) = defer(server)
    server.post("/reviews/claim", reviewer="ada")
    page.clock.fast_forward(2000)
    see(page, "Your cases are open elsewhere")
    page.unroute("**/claim")
    button(page, "Continue here").click()
    look(page, case)


def test_a_key_signs_in_names_the_reviewer_and_can_be_revoked(serve, key, ledger, page):
    reviewer, client = (key(*each)["authorization"].split()[1] for each in [("grace", "reviewer"), ("shop", "client")])
    server = serve("--lease-seconds", 1.5)
    cases = defer(server, 2, headers={"Authorization": f"Bearer {client}"})
    urls = []
    page.on("request", lambda request: urls.append(request.url))

    sign_in(page, server, "wrong", "API key")
    expect(page.get_by_text("That key is wrong")).to_be_visible()
    submit(page, "API key", client)
    expect(page.get_by_text("That key has the role client")).to_be_visible()
    with ledger.write() as transaction:
        misspelt = create_key(transaction, "grace", "reviewer", "defualt")
    submit(page, "API key", misspelt)
    expect(page.get_by_text("the team “defualt”, which this service doesn't have")).to_be_visible()
    submit(page, "API key", f" {reviewer} ")
    with page.expect_response("**/answer") as answer:
        press(page, cases[0], "2")
    assert answer.value.json()["reviewer"] == "grace"
    expect(page.locator("#progress")).to_have_text("Saved: dog")

    page.reload()
    expect(page.locator("#account")).to_contain_text("grace")
    with ledger.write() as transaction:
        keys.revoke(transaction, "grace")
    expect(page.get_by_text("has been revoked")).to_be_visible()
    assert not [url for url in urls if reviewer in url]


def test_a_phone_shows_the_case_and_every_answer_without_scrolling(serve, store, new_page):
    classes = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
    publish(store, "ten", classes=classes)
    server = serve("--model", "ten")
    (case,) = defer(server)
    page = new_page(**PHONE)
    sign_in(page, server, "a reviewer whose name is much too long for the top of a phone")
    look(page, case)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    for part in [page.get_by_alt_text("The image to classify"), *page.get_by_role("button").all()]:
        expect(part).to_be_in_viewport(ratio=0.99)
    page.get_by_role("button", name="truck").tap()
    see(page, "Nothing to review")
    assert labels(server, [case]) == ["truck"]


def test_an_open_page_learns_of_a_new_class_and_no_key_changes_its_meaning(serve, store, page):
    server = serve("--lease-seconds", 1.5)  # The page then polls twice a second.
    before = defer(server)
    sign_in(page, server)
    look(page, before[0])
    publish(store, classes=("cat", "cow", "dog", "fox"))
    Store(store).promote("default", 2)
    expect(page.locator("#notices")).to_contain_text("A new class to choose: cow")
    after = defer(server, 2)
    press(page, before[0], "2")
    press(page, after[0], "4")

    Store(store).roll_back("default")
    eventually(lambda: server.get("/model")["version"] == 1)
    last = defer(server)
    wait_until_taken(server, 2)
    press(page, after[1], "4")
    look(page, last[0])
    expect(page.get_by_role("button", name="cow")).to_have_count(0)
    press(page, last[0], "3")
    eventually(lambda: labels(server, before + after + last) == ["dog", "cow", "cow", "fox"])
