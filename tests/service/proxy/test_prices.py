import pytest

from tests.kit.chats import EASY, ask, chat

pytestmark = pytest.mark.databases("sqlite")


@pytest.mark.parametrize(("flags", "price", "saved"), [("", 0, None), ("", 2, 4), ("input=0,output=0", 0, 0)])
def test_money_is_saved_only_at_a_price_that_was_given(taught, flags, price, saved):
    proxy = taught(*(("--price-per-million", flags) if flags else ()))
    proxy.set_policy(price=price)
    *_, deferred = (ask(proxy, body) for body in (chat(EASY), chat(EASY), chat()))
    stats = proxy.get("/stats")
    for savings in (stats["savings"], stats["versions"][0]["savings"]):
        assert (savings["consultations"], savings["money"] and savings["money"]["value"]) == (2, saved)
    assert proxy.get("/stats/now")["unpriced"] == ["default"] * (saved is None)
    assert ("deferral_savings_money{" in proxy.http.get("/metrics").text) == (saved is not None)
    tokens = proxy.metric("deferral_ledger_tokens", expert="default", kind="input")
    assert tokens == deferred.json()["usage"]["prompt_tokens"]


def test_a_stream_that_reports_no_tokens_is_unconfirmed_even_with_no_prices(taught):
    proxy = taught()
    ask(proxy, chat(stream=True))
    its = proxy.get("/stats")["experts"]["default"]
    assert (its["consultations"], its["unconfirmed_calls"], its["input_tokens"], its["spent"]) == (1, 1, 0, 0)
