"""Serves the working directory by as much of Cloud Storage's API as reading an object takes.

It is a process of its own because pyarrow makes some requests while holding the GIL.
"""

import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Bucket(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        name = unquote(url.path).partition("/o/")[2]
        data = Path(name).read_bytes() if Path(name).is_file() else None
        status, headers = 200, {}
        if data is None:
            status, body = (200, b"{}") if not name else (404, b"{}")
        elif "alt=media" in url.query:
            wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "bytes=0-"))
            start = int(wanted[1])
            body = data[start : int(wanted[2] or len(data)) + 1]
            headers = {"Content-Range": f"bytes {start}-{start + len(body) - 1}/{len(data)}"}
            status = 206
        else:
            updated = "2024-01-01T00:00:00Z"
            about = {"bucket": "b", "name": name, "size": str(len(data)), "updated": updated}
            body = json.dumps(about | {"generation": "1"}).encode()
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Bucket)
    print(server.server_port, flush=True)
    server.serve_forever()
