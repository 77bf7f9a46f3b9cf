"""A place on S3 that a test can treat as it does a folder."""

import fnmatch
import io
from types import SimpleNamespace


class RemotePath(str):
    """The URI, with as much of ``pathlib.Path`` as the tests use."""

    def __new__(cls, uri, store):
        path = super().__new__(cls, uri)
        path.store = store
        path.bucket, _, path.key = uri.removeprefix("s3://").partition("/")
        return path

    def __truediv__(self, name):
        return RemotePath(f"{self}/{name}", self.store)

    @property
    def name(self):
        return self.rpartition("/")[2]

    def _objects(self, prefix):
        pages = self.store.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=prefix)
        return {each["Key"]: each for page in pages for each in page.get("Contents", ()) if each["Key"][-1] != "/"}

    def _below(self):
        """Every file, and every folder that holds one."""
        files = [key.removeprefix(f"{self.key}/").split("/") for key in self._objects(f"{self.key}/")]
        return sorted({tuple(parts[:depth]) for parts in files for depth in range(1, len(parts) + 1)})

    def glob(self, pattern):
        wanted = pattern.split("/")
        fitting = (parts for parts in self._below() if len(parts) == len(wanted))
        return (self / "/".join(parts) for parts in fitting if all(map(fnmatch.fnmatchcase, parts, wanted)))

    def rglob(self, pattern):
        return (self / "/".join(parts) for parts in self._below() if fnmatch.fnmatchcase(parts[-1], pattern))

    def iterdir(self):
        return self.glob("*")

    def is_file(self):
        return self.key in self._objects(self.key)

    def exists(self):
        return any(key == self.key or key.startswith(f"{self.key}/") for key in self._objects(self.key))

    def stat(self):
        """A copy inside the store keeps its ETag, as a link keeps its inode."""
        facts = self._objects(self.key)[self.key]
        return SimpleNamespace(st_size=facts["Size"], st_ino=facts["ETag"], st_mtime=facts["LastModified"].timestamp())

    def read_bytes(self):
        return self.store.client.get_object(Bucket=self.bucket, Key=self.key)["Body"].read()

    def write_bytes(self, content):
        self.store.client.upload_fileobj(io.BytesIO(content), self.bucket, self.key)

    def unlink(self):
        self.store.client.delete_object(Bucket=self.bucket, Key=self.key)

    def rmtree(self):
        for key in self._objects(f"{self.key}/"):
            self.store.client.delete_object(Bucket=self.bucket, Key=key)
