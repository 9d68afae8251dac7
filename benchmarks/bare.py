"""The least that a Python server does: read a body, and answer with `size` bytes."""

import sys

import uvicorn


async def carry(scope, receive, send):
    chunks = [await receive()]
    while chunks[-1].get("more_body"):
        chunks.append(await receive())
    size = scope["query_string"].removeprefix(b"size=")
    await send(
        {"type": "http.response.start", "status": 200, "headers": [(b"content-length", size)]}
    )
    await send({"type": "http.response.body", "body": bytes(int(size))})


uvicorn.run(carry, port=int(sys.argv[1]), lifespan="off", access_log=False)
