from functools import cache

import jsonschema_rs
import pytest

from estimable_app.sources import Sources


@pytest.fixture(scope="session")
def sources(client):
    return Sources(client.app.state.store)


@pytest.fixture(scope="session")
def validator_of(client):
    """Gives the validator of an analysis's answer."""
    schema = client.get("/openapi.json").json()

    @cache
    def validator(name):
        content = schema["paths"][f"/v1/{name}"]["post"]["responses"]["200"]["content"]
        wanted = content["application/json"]["schema"] | {"components": schema["components"]}
        return jsonschema_rs.Draft202012Validator(wanted)

    return validator
