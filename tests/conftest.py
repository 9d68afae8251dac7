import pytest
from hypothesis import settings
from starlette.testclient import TestClient

from estimable_app.application import create_app

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def client():
    with TestClient(create_app()) as client:
        yield client
