"""Hold jobs open, and look at them in Redis."""

import json
import socket

import httpx

ENDLESS = {"messages": [{"role": "user", "content": "slow:"}], "max_tokens": 4000}


def send(stack, path="/v1/chat/completions", request=ENDLESS, **fields):
    """Send a request, and leave its reply unread."""
    body = json.dumps(request | fields).encode()
    connection = socket.create_connection(("127.0.0.1", httpx.URL(stack.url).port))
    head = f"POST {path} HTTP/1.1\r\nhost: x\r\ncontent-length: {len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def decoding(store):
    """How many jobs have been started."""
    return sum(store.xlen(key) > 1 for key in store.keys("gramway:events:*"))


def job_keys(store):
    """All keys but those about the fleet itself, and those that users have stored."""
    kinds = "worker", "gateway", "pulse", "doubt", "trial", "prefixes", "used"
    kinds += "response", "file", "batch", "unfinished-batches", "ledger", "replay-key"
    others = tuple(f"gramway:{kind}".encode() for kind in kinds)
    return [key for key in store.keys() if not key.startswith(others)]  # noqa: SIM118


def marks(store):
    """Those against each open job, for the workers that it has lost."""
    return [int(store.hget(key, "marks") or 0) for key in store.keys("gramway:job:*")]
