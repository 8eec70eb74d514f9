import json
from pathlib import Path

from service.api.app import create_api

RELEASED = json.loads((Path(__file__).parents[2] / "releases/0.2.0/openapi.json").read_bytes())


def test_released_schemas_keep_the_names_that_generated_clients_use():
    def names(document):
        return {(name, schema.get("title")) for name, schema in document["components"]["schemas"].items()}

    assert names(RELEASED) - names(create_api().openapi()) == set()
