"""What a web page can do to a service on the same machine."""

import pytest
from pydantic import ValidationError

from estimable_app.settings import Settings

DASHBOARD = "https://dashboard.example"
FILE = b"x,y\n1,2\n"


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example:8000"},
        {"Host": "localhost.example"},
        {"Host": "127.0.0.1.example"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Host": "localhost:8000", "Origin": "http://localhost:3000"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
    ],
)
def test_another_site_can_neither_write_nor_read(serve, headers):
    client = serve(cors_origins=DASHBOARD)
    for method in ("POST", "GET"):
        reply = client.request(method, "/v1/datasets", content=FILE, headers=headers)
        assert (reply.status_code, reply.json()["code"]) == (403, "forbidden")
        assert "access-control-allow-origin" not in reply.headers
    assert client.get("/v1/datasets").json()["datasets"] == []


@pytest.mark.parametrize("host", ["localhost:8000", "LOCALHOST", "127.0.0.1:81", "[::1]:8000"])
def test_programs_and_the_workbench_get_in(client, host):
    for browser in ({}, {"Origin": f"http://{host}"}, {"Sec-Fetch-Site": "same-origin"}):
        assert client.get("/v1/datasets", headers={"Host": host} | browser).status_code == 200


def test_a_link_opens_the_workbench_and_a_frame_does_not(client):
    for destination, status in [("document", 200), ("iframe", 403)]:
        headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": destination}
        assert client.get("/", headers=headers).status_code == status


def test_with_keys_any_name_of_the_machine_will_do(serve):
    headers = {"Host": "stats.lab.example", "Authorization": "Bearer secret"}
    assert serve(api_keys="ann:secret").get("/v1/datasets", headers=headers).status_code == 200


@pytest.mark.parametrize(("api_keys", "status"), [("", 200), ("ann:secret", 401)])
def test_a_listed_origin_can_read_answers_and_refusals(serve, api_keys, status):
    client = serve(cors_origins=f"http://localhost:3000, {DASHBOARD}", api_keys=api_keys)
    asking = {
        "Origin": DASHBOARD,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization, content-type, prefer, idempotency-key",
    }
    allowed = client.options("/v1/anova", headers=asking)
    reply = client.get("/v1/datasets", headers={"Origin": DASHBOARD})
    assert (allowed.status_code, reply.status_code) == (200, status)
    assert {r.headers["access-control-allow-origin"] for r in (allowed, reply)} == {DASHBOARD}
    assert "Location" in reply.headers["access-control-expose-headers"]
    stranger = client.options("/v1/anova", headers=asking | {"Origin": "https://other.example"})
    assert "access-control-allow-origin" not in stranger.headers


@pytest.mark.parametrize("origins", ["*", "null", "dashboard.example", f"{DASHBOARD}/"])
def test_only_exact_origins_can_be_listed_without_keys(origins):
    with pytest.raises(ValidationError, match="must be an origin"):
        Settings(cors_origins=origins, api_keys="")
    assert Settings(cors_origins="*", api_keys="ann:secret").origins == ["*"]
