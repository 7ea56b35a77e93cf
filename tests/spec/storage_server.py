"""Serves the JSON file named first, {KEY: [GENERATION, TEXT]}, as a bucket on loopback."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit


class Storage(BaseHTTPRequestHandler):
    """As much of Cloud Storage's JSON API as reading takes."""

    def do_GET(self):
        url, objects = urlsplit(self.path), json.loads(Path(sys.argv[1]).read_text())
        query, name = parse_qs(url.query), unquote(url.path.partition("/o/")[2])
        about = {
            key: {"bucket": "lab", "name": key, "size": str(len(body)), "generation": str(version)}
            for key, (version, body) in objects.items()
        }
        if not name:
            found = [v for key, v in about.items() if key.startswith(query.get("prefix", [""])[0])]
            body = json.dumps({"items": found})
        elif name in objects:
            body = objects[name][1] if "media" in url.query else json.dumps(about[name])
        else:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body.encode())


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Storage)
    print(server.server_port, flush=True)
    server.serve_forever()
