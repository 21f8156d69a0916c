"""Runs a card's JavaScript in headless Chromium, with the page, the library and the Hub all on 127.0.0.1."""

import json
import os
import queue
import shutil
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from pipeline.targets.shared.web import installation, scoring

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")

_SECONDS = 900
_FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # so that nothing can leave this machine
]  # fmt: skip
_TYPES = {".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm", ".html": "text/html"}

# The page does what a bundler or a CDN does for a user: it says where the library, its WebAssembly and the Hub are.
_PAGE = b"""<!doctype html>
<script type="importmap">{"imports": {"@huggingface/transformers": "/transformers.js"}}</script>
<script type="module">
const report = (body) => fetch("/result", { method: "POST", body: JSON.stringify(body) });
const printed = [], warnings = [];
console.log = (value) => printed.push(Array.from(value));
console.warn = (...words) => warnings.push(words.join(" "));
try {
  const { hub, activation, count } = await (await fetch("/settings.json")).json();
  const { env } = await import("@huggingface/transformers");
  env.remoteHost = hub;
  const paths = env.backends.onnx.wasm.wasmPaths;
  for (const kind in paths) paths[kind] = `${location.origin}/${paths[kind].split("/").pop()}`;
  const { vectorsOf } = await import("/vectors.mjs");
  const vectorOf = vectorsOf(await import("/snippet.mjs"), activation), vectors = [];
  for (let index = 0; index < count; index++) vectors.push(Array.from(await vectorOf(`/photos/${index}`)));
  report({ printed, warnings, vectors });
} catch (error) {
  report({ error: String(error?.stack ?? error) });
}
</script>
"""


def run(hub, repo, snippet, photos):
    """Run the snippet for a repo of the loopback Hub. The first of the encoded photos is also its `photo.jpg`.

    Return what its example `printed`, the library's `warnings`, and the `vectors` of all photos as the scorer would.
    """
    packages = installation.installed().folder / "node_modules"
    settings = {"hub": hub.url, "activation": snippet.activation, "count": len(photos)}
    files = {
        "index.html": _PAGE,
        "settings.json": json.dumps(settings).encode(),
        "snippet.mjs": scoring.as_module(snippet, repo).encode(),
        "vectors.mjs": Path(scoring.__file__).with_name("vectors.mjs"),
        "transformers.js": packages / installation.PACKAGE / "dist" / "transformers.js",
        "photo.jpg": photos[0],
        **{f"photos/{index}": photo for index, photo in enumerate(photos)},
        **{path.name: path for path in packages.glob("onnxruntime-web/dist/ort-wasm-*")},
    }
    with _serving(files) as (url, results), _chromium(f"{url}/index.html"):
        result = results.get(timeout=_SECONDS)
    assert "error" not in result, result["error"]
    (printed,) = result["printed"]
    return SimpleNamespace(printed=printed, warnings=result["warnings"], vectors=np.float32(result["vectors"]))


@contextmanager
def _serving(files):
    """Yield the address of a server of these contents or paths, and a queue of the JSON that is posted to it."""
    results = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *args):
            pass

        def do_GET(self):
            if (content := files.get(self.path[1:])) is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Type", _TYPES.get(Path(self.path).suffix, "application/octet-stream"))
            content = content.read_bytes() if isinstance(content, Path) else content
            self.send_header("Content-Length", len(content))
            self.end_headers()
            return self.wfile.write(content)

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(204)
            self.end_headers()
            results.put(json.loads(body))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", results
        finally:
            server.shutdown()


@contextmanager
def _chromium(url):
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []  # It refuses root otherwise.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [CHROMIUM, *_FLAGS, *as_root, f"--user-data-dir={profile}", url]
        browser = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            yield
        finally:
            for process in [*browser.children(recursive=True), browser]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            browser.wait()
