"""A mock of S3, with what SeaweedFS cannot show: Amazon's refusals, a wrong clock, lax conditions."""

import contextlib
import email.utils
import hashlib
import os
import re
import time
import urllib.parse
from unittest import mock

import loopback

BUCKET = "mock"


class _S3(loopback.Handler):
    def date_time_string(self, timestamp=None):
        return email.utils.formatdate(self.server.now(), usegmt=True)

    def fail(self, status, code):
        self.reply(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())

    def serve(self):
        server, url = self.server, urllib.parse.urlsplit(self.path)
        bucket, _, key = urllib.parse.unquote(url.path[1:]).partition("/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = dict(urllib.parse.parse_qsl(url.query, keep_blank_values=True))
        prefix = query.get("prefix", "")
        action = "list" if not key else {"HEAD": "get", "POST": "put"}.get(self.command, self.command.lower())
        server.requests.append((action, key or prefix))
        if bucket != BUCKET:
            return self.fail(404, "NoSuchBucket")
        if not server.allows(action, key or prefix):
            return self.fail(403, "AccessDenied")
        if query.keys() & {"uploads", "uploadId"}:
            return self.multipart(key, query, body)
        if action == "list":
            return self.list(prefix)
        if action == "delete":
            server.objects.pop(key, None)
            return self.reply(204)
        contents, modified = server.objects.get(key, (None, 0))
        if action == "put":
            return self.put(key, body, contents)
        if contents is None:
            # Only those who may list the whole bucket learn that an object is missing.
            return self.fail(404, "NoSuchKey") if server.allows("list", "") else self.fail(403, "AccessDenied")
        self.reply_with_range(
            contents, ETag=_etag(contents), Last_Modified=email.utils.formatdate(modified, usegmt=True)
        )

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def multipart(self, key, query, body):
        """To complete an upload takes each part's checksum if it was begun with an algorithm, and otherwise none."""
        uploads = self.server.uploads
        if self.command == "POST" and "uploads" in query:
            uploads[key] = self.headers.get("x-amz-checksum-algorithm"), {}
            return self.reply(200, b"<Result><UploadId>1</UploadId></Result>")
        if self.command == "PUT":
            checksums = {name: value for name, value in self.headers.items() if name.startswith("x-amz-checksum-")}
            uploads[key][1][int(query["partNumber"])] = body, "".join(checksums.values())
            return self.reply(200, ETag=_etag(body), **checksums)
        if self.command == "POST":
            algorithm, parts = uploads.pop(key)
            bodies, checksums = zip(*(parts[number] for number in sorted(parts)), strict=True)
            expected = [(algorithm, checksum) for checksum in checksums if algorithm]
            if re.findall(r"<Checksum(\w+)>(.*?)<", body.decode()) != expected:
                return self.fail(400, "InvalidRequest")
            self.server.objects[key] = b"".join(bodies), self.server.now()
        self.reply(200, b"<Result/>")

    def put(self, key, body, old):
        conditions = {name: self.headers[name] for name in self.server.conditions if name in self.headers}
        if "If-None-Match" in conditions and old is not None:
            return self.fail(412, "PreconditionFailed")
        if "If-Match" in conditions and (old is None or _etag(old) != conditions["If-Match"]):
            return self.fail(404, "NoSuchKey") if old is None else self.fail(412, "PreconditionFailed")
        self.server.objects[key] = body, self.server.now()
        self.reply(200, ETag=_etag(body))

    def list(self, prefix):
        entries = {}
        for key, (contents, modified) in sorted(self.server.objects.items()):
            name, slash, _ = key.removeprefix(prefix).partition("/")
            if key.startswith(prefix) and slash:
                entries[name + slash] = f"<CommonPrefixes><Prefix>{prefix}{name}/</Prefix></CommonPrefixes>"
            elif key.startswith(prefix):
                when = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(modified))
                entries[name] = (
                    f"<Contents><Key>{key}</Key><Size>{len(contents)}</Size><ETag>{_etag(contents)}</ETag>"
                    f"<LastModified>{when}</LastModified></Contents>"
                )
        self.reply(200, f"<ListBucketResult>{''.join(entries.values())}</ListBucketResult>".encode())


def _etag(contents):
    return f'"{hashlib.md5(contents).hexdigest()}"'


@contextlib.contextmanager
def s3_mock():
    """Yields the server, with s3fs set up to use it and no other host. A test may change these attributes:

    `objects` has the contents and the time of each key, `now` is its clock, `conditions` are the headers that a write
    honours, and `allows(action, key)` is the policy, where the action is get, put, delete or list.
    """
    import fsspec

    state = {"objects": {}, "uploads": {}, "requests": [], "now": time.time, "allows": lambda action, key: True}
    with loopback.serving(_S3, conditions=("If-Match", "If-None-Match"), **state) as server:
        options = {"endpoint_url": server.endpoint, "key": "dummy", "secret": "dummy-secret"}
        environment = {"AWS_EC2_METADATA_DISABLED": "true", "AWS_MAX_ATTEMPTS": "1", "no_proxy": "127.0.0.1"}
        environment |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
        with mock.patch.dict(fsspec.config.conf, s3=options), mock.patch.dict(os.environ, environment):
            yield server
