import pytest
from hypothesis import settings
from starlette.testclient import TestClient

from estimable_app.application import create_app
from estimable_app.settings import Settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    settings = Settings(data_dir=tmp_path_factory.mktemp("data"), s3_url=None)
    with TestClient(create_app(settings)) as client:
        yield client
