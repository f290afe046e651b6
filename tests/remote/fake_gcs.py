"""The part of Google Cloud Storage's XML interface that keylatch uses."""

import hashlib
import threading
from email.utils import formatdate

from front import error

TOKEN = "dummy-token"


class FakeGcs:
    def __init__(self):
        self.buckets, self.objects, self.generation = set(), {}, 1000
        self.mutex = threading.Lock()

    def answer(self, request):
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return error(401, "AuthenticationRequired")
        if request.path.split("/")[1] not in self.buckets:
            return error(404, "NoSuchBucket")
        with self.mutex:
            headers, body = self.objects.get(request.path, ({"x-goog-generation": "0"}, None))
            if request.command == "GET":
                return error(404, "NoSuchKey") if body is None else (200, headers, body)
            if request.headers["x-goog-if-generation-match"] != headers["x-goog-generation"]:
                return error(412, "PreconditionFailed")
            self.generation += 1
            headers = {
                "x-goog-generation": str(self.generation),
                "ETag": f'"{hashlib.md5(request.body).hexdigest()}"',
                "Last-Modified": formatdate(usegmt=True),
            }
            self.objects[request.path] = headers, request.body
            return 200, headers, b""
