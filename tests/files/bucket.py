"""Serves the working directory as bucket `b`, by as much of Cloud Storage's API and of S3's as
listing and reading take.

It is a process of its own because pyarrow makes some requests while holding the GIL.
"""

import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

UPDATED = "2024-01-01T00:00:00Z"


def listing(query):
    """The objects under the prefix, and with a delimiter the prefixes below it instead."""
    prefix, objects, below = query.get("prefix", ""), [], set()
    for name in sorted(str(path) for path in Path().rglob("*") if path.is_file()):
        if name.startswith(prefix):
            head, slash, _ = name.removeprefix(prefix).partition("/")
            if slash and query.get("delimiter"):
                below.add(f"{prefix}{head}/")
            else:
                objects.append(name)
    return objects, sorted(below)


def described(name):
    size = str(Path(name).stat().st_size)
    return {"bucket": "b", "name": name, "size": size, "updated": UPDATED, "generation": "1"}


class Bucket(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        path, query = unquote(url.path), dict(parse_qsl(url.query))
        google = path.startswith("/storage/")
        name = path.partition("/o/" if google else "/b/")[2]
        if not name:
            self.answer(200, (self.list_google if google else self.list_s3)(*listing(query)))
        elif not Path(name).is_file():
            self.answer(404, b"{}")
        elif google and query.get("alt") != "media":
            self.answer(200, json.dumps(described(name)).encode())
        else:
            data = Path(name).read_bytes()
            wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "bytes=0-"))
            start = int(wanted[1])
            body = data[start : int(wanted[2] or len(data)) + 1]
            self.answer(206, body, f"bytes {start}-{start + len(body) - 1}/{len(data)}")

    do_HEAD = do_GET

    def list_google(self, objects, below):
        return json.dumps({"items": list(map(described, objects)), "prefixes": below}).encode()

    def list_s3(self, objects, below):
        entry = "<Key>{name}</Key><Size>{size}</Size><LastModified>{updated}</LastModified>"
        parts = [f"<Contents>{entry.format(**described(name))}</Contents>" for name in objects]
        parts += [f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>" for name in below]
        count = f"<KeyCount>{len(parts)}</KeyCount>"
        return f"<ListBucketResult>{count}{''.join(parts)}</ListBucketResult>".encode()

    def answer(self, status, body, content_range=None):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        if content_range:
            self.send_header("Content-Range", content_range)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Bucket)
    print(server.server_port, flush=True)
    server.serve_forever()
