"""Files in a bucket, on a real S3 server."""

import os

import pytest
import s3fs

from gramway.cli import conda
from tests.support.batching import current, ended, line, results, said, submit, upload
from tests.support.processes import HTTP, free_port, process, until

USER, PASSWORD = "gramway", "a-test-password"


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The bucket `files`, which gateways find through the variables set here."""
    address = f"127.0.0.1:{free_port()}"
    variables = {
        "AWS_ENDPOINT_URL": f"http://{address}",
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    own = {"ROOT_USER": USER, "ROOT_PASSWORD": PASSWORD, "UPDATE": "off", "BROWSER": "off"}
    env = {f"MINIO_{name}": value for name, value in own.items()}
    env |= {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    program = conda.installed("minio-server", "*") / "minio"
    with process([program, "server", "--quiet", "--address", address, tmp_path / "s3"], env=env):
        until(lambda: HTTP.get(f"http://{address}/minio/health/cluster").is_success)
        client = s3fs.S3FileSystem(
            key=USER, secret=PASSWORD, endpoint_url=f"http://{address}", use_listings_cache=False
        )
        client.mkdir("files")
        yield client


def test_gateways_share_files_and_batches_through_a_bucket(bucket, fleet):
    bucket.pipe(f"files/ours/v1/1-{'0' * 32}/part", b"It expired long ago.")
    first, second = (fleet.gateway("--files", "s3://files/ours") for _ in range(2))
    data = os.urandom(11 << 20)  # Three parts.
    file = upload(first, data)
    assert second.openai.files.content(file.id).content == data
    second.openai.files.delete(file.id)
    assert first.openai.files.content(upload(second, b"").id).content == b""

    fleet.worker()
    batch = submit(first, [*(line(str(n), f"slow:say:{n:020}") for n in range(30)), "{"])
    until(lambda: current(first, batch).request_counts.completed)
    first.process.kill()
    output, errors = results(second, ended(second, batch))
    assert [said(result) for result in output] == [f"{n:020}" for n in range(30)]
    assert [result["line"] for result in errors] == [31]
    until(lambda: len(bucket.find("files/ours")) == len(list(second.openai.files.list())) == 4)


def test_a_missing_bucket_is_an_error_and_is_not_made(bucket, fleet):
    http = fleet.gateway("--files", "s3://other").http
    reply = http.post("/v1/files", data={"purpose": "batch"}, files={"file": b"x"})
    assert reply.json()["error"]["code"] == "storage_unavailable"
    assert not bucket.exists("other")
