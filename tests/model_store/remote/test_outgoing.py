import asyncio
import gzip
import itertools
import ssl
import zlib

import pytest

from model_store.remote.outgoing import UnreadableReplyError, content_of, http_client
from tests.kit.peer import Peer

LIMIT = 1000


@pytest.fixture
def peer(monkeypatch):
    monkeypatch.setattr("os.environ", {})  # So that no proxy is named.
    with Peer() as peer:
        yield peer


def read(url, times=1):
    async def calls():
        async with http_client() as client:
            for _ in range(times):
                async with client.stream("POST", url, content=b"{}") as response:
                    content = await content_of(response, LIMIT)
        return content

    return asyncio.run(calls())


@pytest.mark.parametrize("cookie", ["name=plain", "name=café"])
def test_no_cookie_is_sent_back(peer, cookie):
    peer.respond = lambda call: (200, {}, {"set-cookie": cookie})
    read(peer.url, times=2)
    assert ["cookie" in call.headers for call in peer.calls] == [False, False]


def test_only_gzip_is_asked_for(peer):
    read(peer.url)
    assert peer.calls[0].headers["accept-encoding"] == "gzip"


def test_a_proxy_comes_from_the_environment_and_never_from_the_system(peer, monkeypatch):
    with Peer(lambda call: (200, "proxy")) as proxy:
        with monkeypatch.context() as as_on_macos:
            as_on_macos.setattr("httpx._utils.getproxies", lambda: {"http": proxy.url})
            assert read(peer.url) == b"{}"
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        assert read(peer.url) == b'"proxy"'


def test_the_certificates_that_the_environment_names_are_read(peer, monkeypatch, tmp_path):
    (tmp_path / "own.pem").write_text("not a certificate")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "own.pem"))
    with pytest.raises(ssl.SSLError):
        http_client()


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("identity", bytes),
        ("GZIP", gzip.compress),
        ("deflate", zlib.compress),
    ],
)
def test_a_reply_is_read_up_to_the_limit_however_it_is_packed(peer, name, pack):
    peer.respond = lambda call: (200, iter([pack(b"a" * LIMIT)]), {"content-encoding": name})
    assert read(peer.url) == b"a" * LIMIT
    peer.respond = lambda call: (200, iter([pack(b"a" * (LIMIT + 1))]), {"content-encoding": name})
    with pytest.raises(UnreadableReplyError, match="over 1,000 bytes"):
        read(peer.url)


@pytest.mark.parametrize(
    ("name", "pieces", "cause"),
    [
        ("gzip, gzip", [gzip.compress(gzip.compress(b"{}"))], "more than once"),
        ("gzip", [b"\xff\xff"], "not compressed"),
        ("deflate", [zlib.compress(b"{}", wbits=-15)], "not compressed"),
        ("deflate", itertools.repeat(b"\0\0\0\xff\xff"), "over 1,000 bytes"),  # Empty blocks, without end.
    ],
)
def test_a_reply_that_cannot_be_read_says_why(peer, name, pieces, cause):
    peer.respond = lambda call: (200, iter(pieces), {"content-encoding": name})
    with pytest.raises(UnreadableReplyError, match=cause):
        read(peer.url)
