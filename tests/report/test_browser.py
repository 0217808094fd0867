"""Open the page in Chromium. The faulty copies refer only to a server that the test starts."""

import json
import re
import shutil
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="Chromium is not installed")


def visit(path):
    """The page's console messages, and the addresses that it asked for."""
    log = path.with_suffix(".json")
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--no-proxy-server", "--dump-dom"]
    options += ["--enable-logging=stderr", f"--log-net-log={log}", f"--user-data-dir={path.with_suffix('')}"]
    # No name resolves, so the browser's own services reach nothing.
    options += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    done = subprocess.run([BROWSER, *options, path.as_uri()], capture_output=True, encoding="utf-8", timeout=60)
    assert "<h2>Methods</h2>" in done.stdout, done.stderr
    events = [event.get("params", {}) for event in json.loads(log.read_text(encoding="utf-8"))["events"]]
    # A local page's origin is "null". The browser's own requests have none.
    requests = {event["url"] for event in events if event.get("initiator") in ("null", "file://")}
    return re.findall(r":CONSOLE.*", done.stderr), requests


@pytest.fixture
def page(write, calibration):
    model, X, y, validation = calibration
    return write(model, X, y, validation=validation, warnings=["<script>console.error(1)</script>"])


class Empty(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()


@pytest.fixture
def address():
    with HTTPServer(("127.0.0.1", 0), Empty) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/picture.png"
        server.shutdown()


def test_no_console_error_and_no_request(page):
    assert visit(page) == ([], set())


@pytest.mark.parametrize("has_policy", [True, False])
def test_a_remote_picture_would_be_noticed(page, address, has_policy):
    text = page.read_text(encoding="utf-8").replace("</main>", f'<img src="{address}"></main>')
    page.write_text(text if has_policy else text.replace("Content-Security-Policy", "none"), encoding="utf-8")
    messages, requests = visit(page)
    assert any("Content Security Policy" in message for message in messages) == has_policy
    assert requests == (set() if has_policy else {address})
