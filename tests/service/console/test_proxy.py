import re
from datetime import datetime, timedelta
from unittest.mock import patch

import pytest
from playwright.sync_api import expect

from deferral import adopt
from service.prediction.pipeline import Pipeline
from tests.kit.browser import PHONE
from tests.kit.chats import EASY, ask, chat, relayed
from tests.kit.console import ENGLISH, MARKUP, fits, go, refresh, rows
from tests.kit.provider import error
from tests.kit.server import eventually
from tests.service.proxy.conftest import provider, proxy, store, taught  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.databases("sqlite")


def await_relays(server, page, count):
    eventually(lambda: sum(relayed(server).values()) == count)
    refresh(page)


def test_a_proxy_shows_its_task_why_it_relays_the_rest_and_a_command_that_works(proxy, store, database, new_page):
    server, page = proxy("--model", "pets", "--classes", "cat", "fox"), new_page(**ENGLISH, **PHONE)
    page.goto(server.url)
    task, warnings = page.locator("#task-card"), page.locator("#attention")
    expect(page.locator("#welcome code")).to_have_text(f"{server.url}/v1")
    assert not re.search("no task|pets@|Queue|Review|NaN|null|undefined", page.locator("body").inner_text())

    go(page, "Proxy")
    ask(server, chat(form={}, system="Chat."))
    await_relays(server, page, 1)
    expect(rows(page, "relayed")).to_contain_text("It would have become the task")
    expect(page.locator("#adopting")).to_be_hidden()
    expect(warnings).to_be_hidden()

    ask(server)
    for system in [MARKUP] * 7 + [f"It is day {day}." for day in range(6)]:
        ask(server, chat(system=system))
    await_relays(server, page, 14)
    expect(task).to_contain_text("“Name the pet.”mock · 3 classes: cat, dog, fox")
    expect(warnings).to_contain_text("Most requests are relayed")
    go(page, "Overview")
    expect(page.locator("#tile-queue")).to_contain_text("14 of 15 requests")
    expect(page.locator("#outcome-expert")).to_contain_text("Of the task's 1 request")
    warnings.locator("a[href*=proxy]").first.dispatch_event("click")
    listed = rows(page, "relayed")
    expect(listed).to_contain_text([MARKUP, re.compile("^6 prompts that each came once.*Move what changes"), "Chat."])
    expect(listed.nth(1).locator("code")).to_have_count(0)
    expect(page.locator("#adopting")).to_be_visible()
    assert fits(page)

    shown = listed.first.locator("code").inner_text().removeprefix("deferral adopt ").split()
    adopt.main([*shown, "--store", str(store), "--database", database])
    ask(server, chat(system=MARKUP))
    refresh(page)
    expect(task).to_contain_text(MARKUP)
    expect(warnings).not_to_contain_text("relayed")


def test_a_proxy_with_no_prices_shows_tokens_and_its_failures_are_told_apart(taught, provider, new_page):
    server, page = taught(), new_page(**ENGLISH)
    ask(server, chat(EASY))
    tokens = ask(server).json()["usage"]
    provider.script(error(429, "rate_limit_exceeded"))
    refused = ask(server).headers["deferral-id"]
    with patch.object(Pipeline, "submit", side_effect=OSError("the disk is full")):
        ask(server)
    page.goto(f"{server.url}/?id={refused}")
    expect(page.locator("#decision-reason")).to_contain_text("The caller got the upstream's own error")
    expect(page.locator("#decision-consultations")).to_contain_text("status 429 (rate_limit_exceeded)")
    page.keyboard.press("Escape")
    go(page, "Overview")
    spend = page.locator("#outcome-spend")
    expect(spend).to_contain_text(f"1 call{tokens['prompt_tokens']} input and {tokens['completion_tokens']} output")
    expect(spend).to_contain_text("--price-per-million")
    go(page, "Policy")
    expect(rows(page, "effects").first.locator("[data-heading^=Spend]")).to_have_text("–")
    await_relays(server, page, 1)
    expect(page.locator("#attention-first .error")).to_contain_text("the model or the ledger failed")


def test_a_changed_prompt_is_noticed_after_a_long_run_and_uncounted_tokens_are_owned_up_to(taught, new_page):
    server, page = taught("--price-per-million", "input=1000,output=2000"), new_page(**ENGLISH)
    for body in [chat(), chat(stream=True), *[chat(EASY)] * 10, *[chat(system="Name the animal.")] * 10]:
        ask(server, body)
    eventually(lambda: relayed(server) == {"other_prompt": 10})
    page.goto(server.url)
    spend = page.locator("#outcome-spend")
    expect(spend).to_contain_text(re.compile(r"On 2 callsAt least \d+ input.*1 call reported no tokens"))
    expect(page.locator("#outcome-expert")).to_contain_text("in fees")
    expect(page.locator("#attention")).not_to_contain_text("relayed")

    now = server.get("/stats/now")
    earlier = datetime.fromisoformat(now["proxy"]["last_decided_at"]) - timedelta(hours=1)
    now["proxy"]["last_decided_at"] = earlier.isoformat()
    page.route("**/stats/now", lambda route: route.fulfill(json=now))
    refresh(page)
    expect(page.locator("#attention")).to_contain_text("The task has had no request since")
