import logging
import os
import threading
from itertools import count

import boto3
import pytest
from werkzeug.serving import make_server

ACCESS_KEY, SECRET_KEY = "AKIATESTKEYOFKQFOLD1", "secret/of+the/loopback/server"
BUCKET_NUMBERS = count()


class Server:
    """moto's S3 on loopback, behind a switchboard of faults."""

    def __init__(self):
        from moto.server import create_backend_app  # takes seconds

        logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
        self.moto = create_backend_app("s3")
        self.http = make_server("127.0.0.1", 0, self, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self.http.server_port}"
        self.keys = ACCESS_KEY, SECRET_KEY
        self.client = boto3.client(
            "s3", "us-east-1", endpoint_url=self.endpoint, aws_access_key_id="owner", aws_secret_access_key="owner"
        )

    def new_bucket(self):
        self.requests = []
        self.drops = 0  # so many downloads of an image break off halfway
        self.halfway = lambda: None  # called just before one does
        self.refusal = None  # (error code, the start of the paths that get it)
        self.bucket = f"hcp-{next(BUCKET_NUMBERS)}"
        self.client.create_bucket(Bucket=self.bucket)
        self.settings = {"source": "hcp", "endpoint": self.endpoint, "bucket": self.bucket}

    def put(self, subject, files):
        for name, content in files.items():
            self.client.put_object(Bucket=self.bucket, Key=f"HCP_1200/{subject}/T1w/{name}", Body=content)
        self.requests.clear()

    def __call__(self, environ, start_response):
        path, signature = environ["PATH_INFO"], environ.get("HTTP_AUTHORIZATION", "")
        is_download = environ["REQUEST_METHOD"] == "GET" and environ.get("HTTP_RANGE") != "bytes=0-0"
        self.requests.append({"url": f"{path}?{environ['QUERY_STRING']}", "by": signature, "download": is_download})
        if self.refusal and path.startswith(f"/{self.bucket}{self.refusal[1]}"):
            start_response("403 Forbidden", [("Content-Type", "application/xml")])
            return [f"<Error><Code>{self.refusal[0]}</Code><Message>{signature}</Message></Error>".encode()]
        answer = self.moto(environ, start_response)
        if is_download and path.endswith("/data.nii.gz") and self.drops > 0:
            self.drops -= 1
            return self.broken_off(b"".join(answer))
        return answer

    def broken_off(self, body):
        yield body[: len(body) // 2]
        self.halfway()
        raise ConnectionError


@pytest.fixture(scope="session")
def s3_server():
    server = Server()
    threading.Thread(target=server.http.serve_forever, args=(0.05,), daemon=True).start()
    yield server
    server.http.shutdown()


@pytest.fixture
def s3(s3_server, monkeypatch, tmp_path_factory):
    """An empty bucket, with the test's keys in the environment and none of the user's within reach."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("aws")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(home / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(home / "credentials"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    s3_server.new_bucket()
    return s3_server


@pytest.fixture
def touch(tmp_path):
    """Make empty files below the test's folder."""

    def make(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()

    return make
