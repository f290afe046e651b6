"""moto's S3 on loopback. It prints its port.

moto's conditional writes are not atomic, so it serves one request at a time. A bucket whose name
starts with `careless` ignores conditions, as some stores do. `/_requests` counts the others.
"""

import io
import logging
import threading

from moto.server import create_backend_app
from werkzeug.serving import make_server

s3, mutex, requests = create_backend_app("s3"), threading.Lock(), []


def app(environ, start_response):
    if environ["PATH_INFO"] == "/_requests":
        start_response("200 OK", [])
        return [str(len(requests)).encode()]
    if environ["PATH_INFO"].startswith("/careless"):
        environ.pop("HTTP_IF_MATCH", None)
        environ.pop("HTTP_IF_NONE_MATCH", None)
    # Read first, so that a client that is cut off does not keep the mutex.
    length = int(environ.get("CONTENT_LENGTH") or 0)
    body = environ["wsgi.input"].read(length)
    if len(body) < length:
        start_response("400 Bad Request", [])
        return []
    environ["wsgi.input"] = io.BytesIO(body)
    with mutex:
        requests.append(None)
        return list(s3(environ, start_response))


logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
server = make_server("127.0.0.1", 0, app, threaded=True)
print(server.server_port, flush=True)
server.serve_forever()
