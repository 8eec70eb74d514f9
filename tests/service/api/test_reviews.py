import io
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from tests.kit.bundles import HARD, picture
from tests.kit.server import eventually


def answer(server, claim, label):
    return server.http.post(f"/reviews/{claim['id']}/answer", json={"lease": claim["lease"], "label": label})


def test_a_case_outlasts_a_kill_and_is_charged_once_when_it_is_answered(serve):
    server = serve()
    decision = server.predict(picture(0.4, size=(9, 5), kind="tiff"))
    server.set_policy(c0=0.3)
    server.kill()
    server.start()
    assert server.get("/stats")["cost"]["consultation"] == 0

    claim = server.post("/reviews/claim", reviewer="first")
    assert claim["id"] == decision["id"]
    shown = Image.open(io.BytesIO(server.http.get(claim["input_url"]).content))
    assert (shown.format, shown.size) == ("PNG", (9, 5))
    assert answer(server, claim, "wolf").status_code == 422

    answered = answer(server, claim, " Dog").json()
    assert (answered["status"], answered["label"], answered["answered_by"]) == ("answered", "dog", "expert")
    assert answer(server, claim, "dog").json() == answered == server.get(f"/decisions/{decision['id']}")
    assert answer(server, claim, "fox").status_code == 409
    stats = server.get("/stats")
    assert (stats["pending"], stats["cost"]["consultation"]) == (0, pytest.approx(0.1))


def test_an_abandoned_case_returns_and_the_old_lease_is_refused(serve):
    server = serve("--lease-seconds", 0.3)
    server.predict(HARD)
    first = server.post("/reviews/claim", reviewer="first")
    second = eventually(lambda: server.http.post("/reviews/claim", json={"reviewer": "second"}).content)
    assert first["id"].encode() in second
    assert answer(server, first, "cat").status_code == 409


def test_no_case_goes_to_two_reviewers(serve):
    server = serve("--workers", 2)
    waiting = [server.predict(HARD)["id"] for _ in range(30)]
    assert server.post("/reviews/claim", reviewer="picky", id=waiting[9])["id"] == waiting.pop(9)
    assert server.post("/reviews/claim", reviewer="early")["id"] == waiting.pop(0)
    with ThreadPoolExecutor(10) as pool:
        replies = list(pool.map(lambda n: server.http.post("/reviews/claim", json={"reviewer": f"r{n}"}), range(40)))
    assert sorted(reply.json()["id"] for reply in replies if reply.status_code == 200) == sorted(waiting)
    assert sum(reply.status_code == 204 for reply in replies) == 12


def test_unknown_ids_are_404(shared):
    assert shared.http.get("/decisions/nothing").status_code == 404
    assert answer(shared, {"id": "nothing", "lease": "x"}, "cat").status_code == 404
