import pytest


@pytest.mark.databases("sqlite")
def test_the_figures_keep_the_schema_names_that_clients_were_generated_from(serve):
    schemas = serve().get("/openapi.json")["components"]["schemas"]
    names = ["Change", "Comparison", "Confusion", "Effect", "Estimate", "Side"]
    assert [schemas[name]["title"] for name in names] == names
