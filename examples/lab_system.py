"""What a lab system does: upload a file, submit a job, poll it, and archive the report.

    pip install httpx
    python examples/lab_system.py examples/trial.csv 'yield ~ variety*soil' report.html

ESTIMABLE_URL names the service, and ESTIMABLE_KEY is its API key if it needs one.
"""

import argparse
import os
import time
from pathlib import Path
from typing import Any
from uuid import uuid4

import httpx

ATTEMPTS = 5
POLL_SECONDS = 0.5


def send(client: httpx.Client, method: str, path: str, **options: Any) -> httpx.Response:
    """Tries again if the connection fails or the service is busy."""
    for attempt in range(ATTEMPTS):
        try:
            response = client.request(method, path, **options)
        except httpx.TransportError as error:
            reason, pause = str(error), 2.0**attempt
        else:
            if response.is_success:
                return response
            if response.is_client_error and response.status_code != 429:
                raise SystemExit("{code}: {detail}".format_map(response.json()))
            reason = response.reason_phrase
            pause = float(response.headers.get("Retry-After", 2**attempt))
        time.sleep(pause)
    raise SystemExit(f"{method} {path} failed {ATTEMPTS} times: {reason}")


def once() -> dict[str, str]:
    """With this header, a repeated attempt makes no second data set or job."""
    return {"Idempotency-Key": str(uuid4())}


def analyse(client: httpx.Client, data: Path, formula: str, archive: Path) -> None:
    with data.open("rb") as file:
        upload = {"files": {"data": file}, "data": {"expires_in": 24 * 3600}}
        dataset = send(client, "POST", "/v1/datasets", headers=once(), **upload).json()
    print(f"Stored {dataset['rows']} rows, SHA-256 {dataset['sha256']}")

    request = {"data": {"dataset": dataset["id"]}, "formula": formula, "plots": True}
    headers = once() | {"Prefer": "respond-async"}
    job = send(client, "POST", "/v1/report", json=request, headers=headers).json()
    path = f"/v1/jobs/{job['id']}"
    while job["status"] in ("queued", "running"):
        time.sleep(POLL_SECONDS)
        job = send(client, "GET", path).json()
    print(f"Job {job['id']} {job['status']}")

    # The result of a failed job is its refusal, which `send` reports.
    result = send(client, "GET", f"{path}/result").json()
    notes = [note["message"] for part in [result, *result["sections"]] for note in part["notes"]]
    print(*result["summary"], *(f"Note: {note}" for note in dict.fromkeys(notes)), sep="\n")
    archive.write_bytes(send(client, "GET", f"{path}/result", params={"format": "html"}).content)

    send(client, "DELETE", path)
    send(client, "DELETE", f"/v1/datasets/{dataset['id']}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Analyse a file, and archive the report.")
    parser.add_argument("data", type=Path)
    parser.add_argument("formula")
    parser.add_argument("archive", type=Path, help="where the HTML report goes")
    key = os.environ.get("ESTIMABLE_KEY")
    with httpx.Client(
        base_url=os.environ.get("ESTIMABLE_URL", "http://localhost:8000"),
        headers={"Authorization": f"Bearer {key}"} if key else None,
        timeout=120,
    ) as client:
        analyse(client, **vars(parser.parse_args()))


if __name__ == "__main__":
    main()
