"""A multipart body means the same to an analysis as to an upload."""

import json
from hashlib import sha256

import anyio
import pytest

from service.files import assert_refused

HEADERS = {"Content-Type": "multipart/form-data; boundary=b"}
FILE = "g,y\n€,1\n€,2\nŠ,3\nŠ,5\nŠ,-999\n".encode("cp1252")
END = b"--b--\r\n"


def part(name, content):
    return b'--b\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n' % (name, content)


ANOVA = part(b"data", FILE) + part(b"formula", b"y ~ g") + part(b"missing", b"[-999]")


@pytest.mark.parametrize("lost", [0, 2, 5, 20])
def test_a_body_cut_short_is_not_answered_without_its_last_part(client, lost):
    reply = client.post("/v1/anova", content=ANOVA[: len(ANOVA) - lost], headers=HEADERS)
    assert_refused(reply, "invalid_request", "cut short")


def test_a_file_without_a_name_keeps_its_bytes(client):
    answer = client.post("/v1/anova", content=ANOVA + END, headers=HEADERS).json()
    assert {cell["level"] for cell in answer["tables"]["cells"]} == {"€", "Š"}
    stored = client.post("/v1/datasets", content=part(b"data", FILE) + END, headers=HEADERS).json()
    assert answer["provenance"]["data_sha256"] == stored["sha256"] == sha256(FILE).hexdigest()


def test_an_analysis_takes_many_parts_and_long_ones(client):
    body = ANOVA + part(b"missing", b"none") * 900 + part(b"missing", b"x" * 100_000)
    body = body.replace(b"[-999]", b"-999") + END
    assert client.post("/v1/anova", content=body, headers=HEADERS).status_code == 200


@pytest.mark.parametrize("path", ["/v1/anova", "/v1/datasets"])
def test_a_caller_who_hangs_up_is_logged_as_499(client, capsys, path):
    scope = {"type": "http", "method": "POST", "path": path, "query_string": b""}

    async def receive():
        return {"type": "http.disconnect"}

    async def send(message):
        pass

    anyio.run(client.app, scope | {"headers": [(b"host", b"localhost")]}, receive, send)
    assert json.loads(capsys.readouterr().err.splitlines()[-1])["status"] == 499
