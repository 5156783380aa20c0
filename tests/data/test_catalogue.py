import hashlib
import io
import json
import socket
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from kgrec_dpao.data.datasets.catalogue import CATALOGUE, Entry


def zipped(name, text):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(name, text)
    return content.getvalue()


FILES = {
    "test.txt": b"0 2\n",
    "kg_final.txt.zip": zipped("kg_final.txt", "0 0 7\n"),
    "train.txt": b"0 0 1\n1 2\n",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.lstrip("/")
        self.server.requested.append(name)
        content = self.server.files[name]
        if self.server.mishaps:
            content = self.server.mishaps.pop(0)
        if content == 503:
            self.send_error(503)
            return
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Length", str(len(FILES[name])))
        self.end_headers()
        self.wfile.write(content or b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """A local server that the catalogue's yelp2018 points to."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("kgrec_dpao.data.datasets.catalogue.PAUSES_SECONDS", (0, 0))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requested, server.mishaps = dict(FILES), [], []
        hashes = {
            name: hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
            for name, content in FILES.items()
        }
        entry = Entry("", f"http://127.0.0.1:{server.server_port}", hashes)
        monkeypatch.setitem(CATALOGUE, "yelp2018", entry)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_name_is_downloaded_once_and_built(kgrec, server):
    for _ in range(2):
        report = json.loads(kgrec("build-ckg", "--dataset", "Yelp2018", "--json").stdout)
        assert (report["dataset"], report["items"], report["triples"]) == ("yelp2018", 3, 1)
    assert server.requested == list(FILES)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"0 0", "Could not download"), (b"0 0 1\n1 1\n", "wrong checksum"), (None, "HTTP 404")],
)
def test_a_failed_download_leaves_only_whole_files(kgrec, server, data_dir, content, cause):
    server.files["train.txt"] = content
    result = kgrec("build-ckg", "--dataset", "yelp2018")
    assert result.exit_code == 1
    assert cause in result.stderr
    left = {path.name for path in data_dir.rglob("*")}
    assert left == {"yelp2018.download", "test.txt", "kg_final.txt.zip"}
    server.files = FILES
    assert kgrec("build-ckg", "--dataset", "yelp2018").exit_code == 0


def test_a_busy_server_and_a_broken_transfer_are_tried_again(kgrec, server):
    server.mishaps = [503, b"0"]
    assert kgrec("build-ckg", "--dataset", "yelp2018").exit_code == 0
    assert server.requested[:3] == ["test.txt"] * 3


def test_a_download_never_replaces_a_changed_file(kgrec, server, data_dir):
    edited = data_dir / "yelp2018.download" / "train.txt"
    edited.parent.mkdir(parents=True)
    edited.write_text("0 1 2")
    assert "differs from the published file" in kgrec("build-ckg", "--dataset", "yelp2018").stderr
    assert edited.read_text() == "0 1 2"


def test_without_a_network_the_error_says_what_to_get(kgrec, server, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setitem(CATALOGUE, "yelp2018", replace(CATALOGUE["yelp2018"], url=url))
        result = kgrec("build-ckg", "--dataset", "yelp2018")
    assert result.exit_code == 1
    assert all(part in result.stderr.splitlines()[-1] for part in (*FILES, url, "--source"))
