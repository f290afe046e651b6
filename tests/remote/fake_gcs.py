"""The part of Google Cloud Storage's XML interface that keylatch uses."""

import hashlib
import threading
from email.utils import formatdate
from urllib.parse import parse_qs, unquote, urlsplit

from front import error

TOKEN = "dummy-token"


class FakeGcs:
    def __init__(self):
        self.buckets, self.objects, self.generation = set(), {}, 1000
        self.mutex = threading.Lock()

    def answer(self, request):
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return error(401, "AuthenticationRequired")
        url = urlsplit(request.path)
        path = unquote(url.path)
        if path.split("/")[1] not in self.buckets:
            return error(404, "NoSuchBucket")
        with self.mutex:
            if url.query:
                return self.listing(path, *parse_qs(url.query)["prefix"])
            headers, body = self.objects.get(path, ({"x-goog-generation": "0"}, None))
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
            self.objects[path] = headers, request.body
            return 200, headers, b""

    def listing(self, bucket, prefix):
        entries = [
            f"<Contents><Key>{path.removeprefix(f'{bucket}/')}</Key><Size>{len(body)}</Size>"
            "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
            for path, (_, body) in self.objects.items()
            if path.startswith(f"{bucket}/{prefix}")
        ]
        return 200, {}, f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()
