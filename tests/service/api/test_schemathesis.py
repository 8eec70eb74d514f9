"""Requests made up from the OpenAPI document, valid and not, against a real service."""

import subprocess
import sys

import pytest

from tests.kit.bundles import HARD

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.slow
@pytest.mark.databases("postgresql")  # It refuses values that SQLite takes, such as NUL.
def test_no_request_gets_a_5xx_and_every_reply_matches_its_schema(serve, tmp_path):
    server = serve()
    server.predict(HARD)
    case = server.review("cat")
    server.predict(HARD)
    # A made-up id would get no further than 404, and a long poll would look like a hang.
    (tmp_path / "schemathesis.toml").write_text(f'[parameters]\n"path.id" = "{case["id"]}"\n"query.wait" = 0\n')
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--checks", CHECKS]
    command += ["--phases", "examples,coverage,fuzzing", "--max-examples", "3", "--seed", "1"]
    command += ["--suppress-health-check", "all"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize("end", ["since", "until"])
def test_a_time_whose_offset_takes_it_past_the_last_year_is_refused(shared, end):
    assert shared.http.get("/stats", params={end: "9999-12-31T23:59:59Z"}).status_code == 200
    assert shared.http.get("/stats", params={end: "9999-12-31T23:59:59-01:00"}).status_code == 422
