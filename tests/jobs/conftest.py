import pytest

from jobs.cluster import Cluster
from jobs.postgres import PROGRAMS, Postgres


@pytest.fixture(scope="session")
def postgres():
    if not PROGRAMS:
        pytest.skip("needs TEST_POSTGRES")
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def new_database(request):
    if request.param == "sqlite":
        return lambda: None
    return request.getfixturevalue("postgres").new_database


@pytest.fixture(scope="module")
def new_cluster(new_database, tmp_path_factory):
    def make(**settings):
        folder = tmp_path_factory.mktemp("cluster")
        return Cluster(folder, database_url=new_database(), **settings)

    return make


@pytest.fixture
def idle(serve, new_database):
    """Makes clients of one service in this process, without workers."""
    url, made = new_database(), []

    def start(**settings):
        made.append(serve(database_url=url, **settings))
        return made[-1]

    yield start
    for client in made:
        client.app.state.jobs.close()
