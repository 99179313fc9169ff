import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from kqfold.download import check_hash, download
from kqfold.errors import InputError

BODY = b"tract masks" * 1000
SHA256 = hashlib.sha256(BODY).hexdigest()


@pytest.fixture
def server(monkeypatch):
    """A server that gives `answers` in turn: whole, cut, other or absent."""
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = httpd.answers.pop(0)
            self.send_response(404 if answer == "absent" else 200)
            self.send_header("Content-Length", str(len(BODY)))
            self.end_headers()
            self.wfile.write({"cut": BODY[:99], "other": BODY[::-1]}.get(answer, BODY))

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.url = f"http://127.0.0.1:{httpd.server_port}/atlas.zip"
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


def test_a_cut_download_is_tried_again_and_a_whole_one_is_kept(server, tmp_path):
    server.answers = ["cut", "whole", "other"]
    for _ in range(2):
        assert download(server.url, SHA256, tmp_path / "new" / "atlas.zip").read_bytes() == BODY
    assert server.answers == ["other"]


@pytest.mark.parametrize(("answer", "cause"), [("absent", "404"), ("other", "SHA-256")])
def test_a_failure_gives_cause_and_remedy_and_leaves_nothing(server, tmp_path, answer, cause):
    server.answers = [answer] * 3
    with pytest.raises(InputError, match=f"{cause}.*Pass --atlas"):
        download(server.url, SHA256, tmp_path / "atlas.zip", "Pass --atlas.")
    assert not list(tmp_path.iterdir())


def test_a_local_file_is_checked(tmp_path):
    path = tmp_path / "atlas.zip"
    path.write_bytes(BODY)
    check_hash(path, SHA256, "the atlas")
    path.write_bytes(BODY[:-1])
    with pytest.raises(InputError, match="is not the atlas"):
        check_hash(path, SHA256, "the atlas")
