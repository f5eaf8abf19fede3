"""The options that say how a bucket or an SFTP server is reached."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from headrace.connectors.mappings import as_mapping
from headrace.flow.errors import UsageError
from headrace.flow.secrets import masks, may_be_secret, passwords_in


@dataclass(frozen=True, kw_only=True)
class StorageOptions:
    endpoint: str | None = None
    storage_options: Any = field(default=None, repr=False)
    """A mapping, or text that spells one."""

    @property
    def storage(self) -> dict[str, Any]:
        """Both, under the names that fsspec has for them."""
        given = self.storage_options or {}
        if isinstance(given, str) and not given.lstrip().startswith("{"):
            given = given.replace("+", "%2B")  # which is no space here, and common in keys
        given = as_mapping("storage_options", given)
        if self.endpoint is not None:
            if not self.endpoint.startswith(("http://", "https://")):
                raise UsageError("endpoint must be a URL, such as https://minio.example.com:9000")
            given["endpoint_url"] = self.endpoint
        return given

    @property
    def secrets(self) -> dict[str, str]:
        return masks(_secrets_in(self.storage)) | passwords_in(self.endpoint or "")


def _secrets_in(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets_in(value)
        elif name == "connection_string":
            yield from _secrets_in(dict(part.partition("=")[::2] for part in value.split(";")))
        elif may_be_secret(name, str(value)) and name not in ("host_key", "key_filename"):
            yield str(value)
