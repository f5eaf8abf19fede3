"""Amazon S3, and the stores that speak its protocol."""

from __future__ import annotations

import errno
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from aiobotocore.session import AioSession  # type: ignore[import-untyped]
from botocore.exceptions import NoCredentialsError
from fsspec.exceptions import FSTimeoutError
from s3fs import S3FileSystem

from headrace.connectors import silence
from headrace.connectors.files.stores.bucket import STAMP, Bucket, new_stamp, path_of
from headrace.connectors.files.stores.store import Draft, Entry
from headrace.connectors.location import Location
from headrace.connectors.options import as_declared
from headrace.flow.errors import HeadraceError

# S3 takes 10,000 parts, each but the last of 5 MB or more. They grow, to reach 440 GB.
PART_BYTES = 8 << 20
_PARTS_OF_ONE_SIZE = 1000
_PARTS_UNDER_WAY = 2
_SLOWEST_RATE = 20_000  # bytes a second


def located(location: Location, options: dict[str, Any]) -> tuple[S3, str]:
    conditional = as_declared("conditional_writes", options.pop("conditional_writes", True), bool)
    return S3(location.scheme, S3.checked(options), conditional), path_of(location)


@dataclass(frozen=True)
class S3(Bucket):
    library = S3FileSystem
    passes_on_to = (AioSession,)
    version_key = "ETag"
    advice = (
        "Check the credentials (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE) and "
        "what they permit. A public bucket needs the storage option anon"
    )
    conditional: bool

    @property
    def fs(self) -> Any:
        fs = super().fs
        fs.retries = 2  # botocore has tries of its own within each
        fs.loop.set_exception_handler(_unless_reset)
        return fs

    def is_refusal(self, error: Exception) -> bool:
        return isinstance(error, PermissionError | NoCredentialsError)

    def entry(self, path: str) -> Entry | None:
        """In one request. Where s3fs finds no object, it goes on to look for a folder."""
        bucket, _, key = path.partition("/")
        with self.explained(path), suppress(FileNotFoundError):
            if key:
                head = self.fs.call_s3("head_object", self.fs.req_kw, Bucket=bucket, Key=key)
                return self._entry({**head, "name": path, "size": head["ContentLength"]})
        return None

    def metadata(self, path: str) -> Mapping[str, str]:
        return dict(self.call("head_object", path)["Metadata"])

    def put(self, path: str, data: bytes) -> None:
        self.call("put_object", path, Body=data)

    @contextmanager
    def draft(self, path: str) -> Iterator[Draft]:
        with closing(_Upload(self, path)) as upload:
            yield upload

    def call(self, method: str, path: str, **arguments: Any) -> Any:
        """s3fs can write on the condition that an object is absent, but not on its version."""
        bucket, _, key = path.partition("/")
        if "Body" in arguments:  # no timeout of the library's runs until a body has been sent
            arguments["timeout"] = 3 * silence.SECONDS + len(arguments["Body"]) / _SLOWEST_RATE
        with self.explained(path):
            try:
                return self.fs.call_s3(method, self.fs.req_kw, Bucket=bucket, Key=key, **arguments)
            except FSTimeoutError:
                raise TimeoutError("an upload has stalled") from None
            except OSError as error:
                if error.errno == errno.ENOSYS and {"IfMatch", "IfNoneMatch"} & set(arguments):
                    raise HeadraceError(
                        f"{self.url(path)}: this store has no conditional writes. To do without "
                        "them, set the storage option conditional_writes to false"
                    ) from error
                raise


def _unless_reset(loop: Any, trouble: dict[str, Any]) -> None:
    """aiohttp's writing task dies of a broken connection, which its request reports as well."""
    if not isinstance(trouble.get("exception"), ConnectionResetError):
        loop.default_exception_handler(trouble)


class _Upload(Draft):
    """Parts go up while the next are made. They are no object until the upload is completed."""

    def __init__(self, s3: S3, path: str) -> None:
        self._s3, self._path, self._stamp = s3, path, new_stamp()
        self._waiting, self._size = bytearray(), 0
        self._id: str | None = None
        self._parts: list[dict[str, Any]] = []
        self._under_way: deque[Future[dict[str, Any]]] = deque()
        self._pool = ThreadPoolExecutor(_PARTS_UNDER_WAY, "headrace-upload")

    def write(self, data: Any) -> None:
        self._waiting += (added := memoryview(data))
        self._size += added.nbytes
        while len(self._waiting) > (size := PART_BYTES * (1 + self._sent // _PARTS_OF_ONE_SIZE)):
            self._send(size)

    def seal(self) -> str:
        if self._id:
            self._send(len(self._waiting))
            self._wait_until(0)
            self._pool.shutdown()
            self.can_wait = True
        return f"{self._stamp} {self._size}"

    def commit(self, replaced: Entry | None) -> None:
        if self._id:
            whole = {"UploadId": self._id, "MultipartUpload": {"Parts": self._parts}}
            self._s3.call("complete_multipart_upload", self._path, **whole, **self._over(replaced))
            self._id = None
            return
        try:
            self._put(replaced)
        except HeadraceError:
            # Some servers keep as much as had come when a connection broke, and refuse the retry.
            now = self._s3.entry(self._path)
            if not now or self._s3.metadata(self._path).get(STAMP) != self._stamp:
                raise
            if now.size != self._size:
                self._put(now)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        if self._id:
            with suppress(HeadraceError):  # what ended the load says more
                self._s3.call("abort_multipart_upload", self._path, UploadId=self._id)

    def _put(self, replaced: Entry | None) -> None:
        whole = {"Body": bytes(self._waiting), "Metadata": {STAMP: self._stamp}}
        self._s3.call("put_object", self._path, **whole, **self._over(replaced))

    def _over(self, replaced: Entry | None) -> dict[str, str]:
        condition = {"IfMatch": f'"{replaced.version}"'} if replaced else {"IfNoneMatch": "*"}
        return condition if self._s3.conditional else {}

    @property
    def _sent(self) -> int:
        return len(self._parts) + len(self._under_way)

    def _send(self, size: int) -> None:
        if not self._id:
            metadata = {STAMP: self._stamp}
            begun = self._s3.call("create_multipart_upload", self._path, Metadata=metadata)
            self._id = begun["UploadId"]
        self._wait_until(_PARTS_UNDER_WAY - 1)
        part = bytes(memoryview(self._waiting)[:size])
        del self._waiting[:size]
        self._under_way.append(self._pool.submit(self._upload, self._sent + 1, part))

    def _upload(self, number: int, part: bytes) -> dict[str, Any]:
        answer = self._s3.call(
            "upload_part", self._path, UploadId=self._id, PartNumber=number, Body=part
        )
        return {"PartNumber": number, "ETag": answer["ETag"]}

    def _wait_until(self, under_way: int) -> None:
        while len(self._under_way) > under_way:
            self._parts.append(self._under_way.popleft().result())
