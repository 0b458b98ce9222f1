"""A request's attachments together: their limits, their URLs and the processes that decode them."""

import asyncio
import logging
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import click
import psutil
import pytest

from gramway.cli import main
from gramway.errors import Code, GramwayError
from gramway.limits import RequestLimits
from gramway.protocol import Generate, Image, Sampling, Turn
from gramway_gateway.media.attachment import Attachment, FileId, with_parts
from gramway_gateway.media.contents import Room, Task
from gramway_gateway.media.decoders import Decoders
from gramway_gateway.media.faults import AttachmentError
from gramway_gateway.media.reader import MAX_DOWNLOADS, Reader
from gramway_gateway.settings import Rules
from tests.support.attachments import SLOW, drawn_page, pdf, picture, text_page

PNG = picture()


def read(*sources, hosts=(), **limits):
    reader = Reader(Rules(RequestLimits(**limits), media_hosts=frozenset(hosts)))
    return asyncio.run(reader.read([Attachment(s, f"at[{i}]") for i, s in enumerate(sources)]))


def refusal(*sources, **options):
    with pytest.raises(GramwayError) as raised:
        read(*sources, **options)
    assert raised.value.message.startswith(raised.value.param)
    return raised.value


def test_a_separator_goes_between_texts_and_not_beside_a_picture():
    parts = "a", Attachment(pdf(text_page("b")), "x"), Attachment(PNG, "y"), "c", "d"
    turns = (
        with_parts(Turn("tool", "", answers="1"), parts),
        with_parts(Turn("user", ""), parts[:2]),
    )
    assert asyncio.run(Reader(Rules()).job(Generate(turns, Sampling(0)))).turns == (
        Turn("tool", ("a\nb", Image(PNG, 40, 30, place="y"), "c\nd"), answers="1"),
        Turn("user", "a\nb"),
    )
    assert with_parts(Turn("user", ""), ["a", "", "b"]) == Turn("user", "a\n\nb")


@pytest.mark.parametrize(
    ("sources", "limit", "most"),
    [
        ([PNG, PNG, PNG], "max_images", 3),
        ([PNG, pdf(drawn_page(), drawn_page())], "max_images", 3),
        ([pdf(text_page("a"), b"")] * 2, "max_pages", 4),
        ([PNG, PNG], "max_attachment_bytes", 2 * len(PNG)),
        ([picture(size=(9, 9)), PNG], "max_image_pixels", 1200),
    ],
    ids=range(5),
)
def test_a_limit_is_for_the_whole_request_and_may_be_reached(sources, limit, most):
    assert read(*sources, **{limit: most})
    error = refusal(*sources, **{limit: most - 1})
    assert (error.code, error.param) == (Code.LIMIT_EXCEEDED, f"at[{len(sources) - 1}]")
    assert f"(--{limit.replace('_', '-')})" in error.message


def test_too_many_are_refused_before_any_is_decoded():
    assert "--max-images" in refusal(b"damaged", PNG, max_images=1).message


def test_only_a_server_has_uploaded_files():
    assert "only a server" in refusal(FileId("file-1")).message


def test_reading_stops_at_the_requests_deadline():
    async def run():
        reader = Reader(Rules(RequestLimits(max_decoders=1, max_attachment_seconds=500)))
        with pytest.raises(GramwayError) as raised:
            await reader.read([Attachment(SLOW, "a")], deadline=0.5)
        assert raised.value.code == Code.DEADLINE_EXCEEDED
        assert await reader.read([Attachment(PNG, "b")], deadline=20)  # The decoder is free again.

    asyncio.run(run())


def test_only_a_few_uploaded_files_are_held_at_once():
    async def run():
        opened, released = [], asyncio.Event()

        async def uploads(id, most):
            opened.append(id)
            await released.wait()
            return PNG

        readers = [Reader(Rules(), uploads=uploads) for _ in range(3 * MAX_DOWNLOADS)]
        all_read = asyncio.gather(*(r.read([Attachment(FileId("a"), "a")]) for r in readers))
        assert await Reader(Rules()).read([Attachment(PNG, "b")])
        assert len(opened) == MAX_DOWNLOADS
        released.set()
        assert len(await all_read) == len(opened) == len(readers)

    asyncio.run(run())


def decoding_processes():
    return {p for p in psutil.Process().children() if "media.decoding" in " ".join(p.cmdline())}


def test_a_file_that_hangs_or_kills_its_process_costs_only_its_own_request():
    def task(data, **limits):
        return Task(data, False, Room(RequestLimits(**limits)))

    async def run(decoders):
        slow = asyncio.create_task(decoders.decode(task(SLOW, max_attachment_seconds=0.5), ""))
        await asyncio.sleep(0.1)  # The event loop goes on meanwhile.
        assert not slow.done()
        assert (await decoders.decode(task(PNG), "a")).parts[0].data == PNG
        with pytest.raises(AttachmentError, match=r"over 0\.5 s to decode"):
            await slow

        (process,) = decoding_processes() - others
        slow = asyncio.create_task(decoders.decode(task(SLOW), ""))
        while process.status() != psutil.STATUS_RUNNING:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        # Its owner has this result from the cache, and another owner must wait.
        assert (await decoders.decode(task(PNG), "a")).parts[0].data == PNG
        waiting = asyncio.create_task(decoders.decode(task(PNG), "b"))
        await asyncio.sleep(0.1)
        assert not waiting.done()
        process.kill()
        with pytest.raises(AttachmentError, match="could not be decoded"):
            await slow
        assert (await waiting).parts[0].data == PNG

    others = decoding_processes()
    with closing(Decoders(1)) as decoders:
        asyncio.run(run(decoders))
    assert decoding_processes() == others


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        name, _, rest = self.path[1:].partition("?")
        self.send_response({"to": 302, "loop": 302, "missing": 404}.get(name, 200))
        self.send_header("location", unquote(rest) or "/loop")
        self.send_header("content-encoding", "gzip" if name == "packed" else "identity")
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(PNG)
            while name in ("endless", "slow"):
                self.wfile.write(b"0" * (1 if name == "slow" else 65536))
                time.sleep(0.01)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def sites():
    """Two servers. The tests list only the first."""
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), Site) for _ in range(2)]
    for server in servers:
        server.asked, server.host = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield servers
    for server in servers:
        server.shutdown()
        server.server_close()


def test_a_url_is_fetched_from_a_listed_host_and_is_not_logged(sites, caplog):
    caplog.set_level(logging.INFO)
    host = sites[0].host
    (image,) = read(f"HTTP://{host}/to?/picture%3Fsecret", hosts=[host])
    assert (image.data, sites[0].asked[-1]) == (PNG, "/picture?secret")
    assert "secret" not in caplog.text


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://{other}/a?secret", "is a URL on {other}.*--allow-media-host"),
        ("http://{listed}@{other}/a?secret", "is a URL on {other}"),
        ("http://{listed}/to?http://{other}/secret", "redirects to {other}"),
        ("http://{listed}/to?//{other}/secret", "redirects to {other}"),
        ("http://{listed}/to?ftp://{other}/secret", "not http or https"),
        ("http://me:secret@{listed}/a", "a password"),
        ("http://{listed}:secret/a", "not a valid URL"),
        ("http://{listed}/loop", "more than 5 times"),
        ("http://{listed}/missing?secret", "HTTP 404"),
        ("http://{listed}/packed", "compressed"),
        ("https://{listed}/a?secret", "could not be fetched"),
        ("http://{listed}/endless", "--max-attachment-bytes"),
        ("http://{listed}/slow", "s to fetch"),
    ],
)
def test_a_url_is_refused_without_being_repeated(sites, url, cause):
    listed, other = sites
    names = {"listed": listed.host, "other": other.host}
    seconds = 0.3 if "slow" in url else 30
    limits = {"max_attachment_bytes": 100_000, "max_attachment_seconds": seconds}
    with pytest.raises(GramwayError, match=cause.format(**names)) as raised:
        read(url.format(**names), hosts=[listed.host], **limits)
    assert (raised.value.code.status, raised.value.param) == (400, "at[0]")
    assert "secret" not in raised.value.message
    assert not other.asked


def test_by_default_no_url_is_fetched(sites):
    assert refusal(f"http://{sites[1].host}/a").code == Code.UNSUPPORTED_FIELD
    assert not sites[1].asked


def listed(text):
    flags = ["--redis", "unused", "--allow-media-host", text]
    return main.commands["gateway"].make_context("", flags).params["allow_media_host"][0]


def test_the_flag_takes_a_host_as_people_write_it():
    assert listed("CDN.example") == {"cdn.example:80", "cdn.example:443"}
    assert listed("https://bücher.example/") == {"xn--bcher-kva.example:443"}
    assert listed("[::1]:9000") == {"::1:9000"}
    for text in (
        "*",
        "*.example",
        "a.example/pictures",
        "a.example,b.example",
        "a:b",
        "s3://a",
        "",
    ):
        with pytest.raises(click.BadParameter, match="give one host"):
            listed(text)
