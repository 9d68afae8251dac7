"""API keys. Whose data each one sees is in jobs/test_accepting.py."""

import re

import pytest
from typer.testing import CliRunner

from estimable_app.command import command


def test_every_v1_route_needs_a_key(serve):
    client = serve(api_keys="ann:secret")
    paths = client.get("/openapi.json").json()["paths"]
    routes = [(m, path) for path in paths if path.startswith("/v1") for m in paths[path]]
    assert len(routes) > 20
    for method, path in routes:
        reply = client.request(method, re.sub("{.*}", "0" * 32, path))
        assert (reply.status_code, reply.json()["code"]) == (401, "unauthorized")
        assert reply.headers["www-authenticate"] == "Bearer"
        assert {"ApiKey": []} in paths[path][method]["security"]
    assert client.get("/healthz").status_code == 200


@pytest.mark.parametrize(
    ("header", "status"),
    [
        (b"Bearer secret", 200),
        *((wrong, 401) for wrong in (b"Bearer secre", b"Bearer ann:secret", b"Basic secret")),
        *((wrong, 401) for wrong in (b"secret", b"Bearer ", b"Bearer s\xc3\xa9cret")),
    ],
)
def test_only_the_key_itself_opens(serve, header, status):
    reply = serve(api_keys="ann:secret").get("/v1/datasets", headers={"Authorization": header})
    assert reply.status_code == status


def refusal_to_serve(monkeypatch, api_keys, host):
    monkeypatch.setattr("gc.disable", lambda: pytest.fail("it went on to serve"))
    ran = CliRunner().invoke(
        command, ["serve", "--host", host], env={"ESTIMABLE_API_KEYS": api_keys}
    )
    assert ran.exit_code == 2
    assert "ESTIMABLE_API_KEYS" in ran.stderr
    return ran.stderr


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_it_listens_beyond_loopback_only_with_keys(monkeypatch, host):
    assert "127.0.0.1" in refusal_to_serve(monkeypatch, "", host)


@pytest.mark.parametrize(
    "keys", ["hush", "ann:", "../up:hush", "ann:hush,bob:hush", "ann:hush,Ann:other", " "]
)
def test_faulty_keys_are_refused_without_being_shown(monkeypatch, keys):
    assert "hush" not in refusal_to_serve(monkeypatch, keys, "127.0.0.1")
