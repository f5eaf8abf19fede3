"""The options of the HTTP source, of `fetch` and of the sink."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any

from headrace.connectors.accounts import grants_access, settings_in
from headrace.connectors.contract import Mode, WriteOptions
from headrace.connectors.files.csv_layout import CsvOptions
from headrace.connectors.mappings import as_mapping
from headrace.flow.durations import seconds_of
from headrace.flow.errors import UsageError, amount, whole_number
from headrace.flow.secrets import is_credential, masks, may_be_secret

PLAIN_HEADERS = ("accept", "content-type", "user-agent")
SHORTEST_KEY = 12
"""A key may go by any name, but a shorter value is none."""

_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_LIKE_A_KEY = re.compile(r"(?=[-\w+/=]{16,}$)\D*\d.*")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_OUR_HEADERS = {"content-length", "transfer-encoding", "accept-encoding"}


class Paginate(StrEnum):
    LINK = "link"
    NEXT = "next"
    CURSOR = "cursor"
    OFFSET = "offset"
    PAGE = "page"
    NONE = "none"


class ClientAuth(StrEnum):
    BASIC = "basic"
    BODY = "body"


@dataclass(frozen=True, kw_only=True)
class RequestOptions:
    method: str | None = None
    headers: Any = field(default_factory=dict, repr=False)
    query: Any = field(default_factory=dict, repr=False)
    values: Any = field(default_factory=dict, repr=False)
    """For each `{name}` in the URL."""
    timeout: float = 60.0
    retries: int = 5
    retry_delay: float = 0.25
    max_wait: float = 900.0
    rate: float | None = None
    token: str | None = field(default=None, repr=False)
    user: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    api_key_header: str = "X-API-Key"
    api_key_param: str | None = None
    token_url: str | None = field(default=None, repr=False)
    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=False)
    client_auth: ClientAuth = ClientAuth.BASIC
    scope: str | None = None
    audience: str | None = None
    # From a command line these come as text, and any part of that may be a key.
    _texts = tuple[str, ...]()

    def __post_init__(self) -> None:
        given = (getattr(self, name, None) for name in ("headers", "query", "values", "body"))
        object.__setattr__(self, "_texts", tuple(one for one in given if isinstance(one, str)))
        object.__setattr__(self, "headers", _headers(self.headers))
        for name in ("query", "values"):
            object.__setattr__(self, name, as_mapping(name, getattr(self, name)))
        amount("timeout", self.timeout)
        for name in ("retries", "retry_delay", "max_wait"):
            amount(name, getattr(self, name), may_be_zero=True)
        if self.rate is not None:
            amount("rate", self.rate)
        if self.method is not None and not _TOKEN.fullmatch(self.method):
            raise UsageError(f"method must be a word such as GET or POST, not {self.method!r}")
        self._check_credentials()

    @property
    def secrets(self) -> dict[str, str]:
        given = [self.token, self.api_key, self.client_secret, self.password or self.user]
        given += [self.user] * may_be_secret(
            "user key", self.user or ""
        )  # some APIs take one there
        for name, value in self.headers.items():
            given += [value, value.partition(" ")[2]] if may_be_secret(name, value) else []
            given += [value] * (name not in PLAIN_HEADERS and len(value) >= SHORTEST_KEY)
        named = [*self.query.items(), *self.values.items()]
        given += [str(value) for name, value in named if value and is_credential(name)]
        given += [str(value) for value in self.query.values() if _LIKE_A_KEY.fullmatch(str(value))]
        return masks(filter(None, [*given, *self._texts]))

    def is_set(self, name: str) -> bool:
        default = next(one.default for one in fields(self) if one.name == name)
        return bool(getattr(self, name) != default)

    def _only_with(self, condition: object, wanted: str, *names: str) -> None:
        for name in filter(self.is_set, () if condition else names):
            raise UsageError(f"{name} has no effect without {wanted}")

    def _check_credentials(self) -> None:
        for name in ("token", "api_key", "client_id", "client_secret"):
            if (given := getattr(self, name)) is not None and not given.strip():
                raise UsageError(f"{name} is empty")
        _headers({"token": self.token or "", self.api_key_header: self.api_key or ""})
        self._only_with(self.user is not None, "user", "password")
        self._only_with(self.api_key, "api_key", "api_key_header", "api_key_param")
        oauth = ("client_id", "client_secret", "client_auth", "scope", "audience")
        self._only_with(self.token_url, "token_url", *oauth)
        if self.token_url and not (self.client_id and self.client_secret):
            raise UsageError("token_url needs client_id and client_secret")
        if self.api_key_param and self.is_set("api_key_header"):
            raise UsageError("give api_key_header or api_key_param, not both")
        if ":" in (self.user or ""):
            raise UsageError("user cannot hold a colon. Give the password as password")
        rivals = [name for name in ("token", "user", "token_url") if self.is_set(name)]
        rivals += ["an Authorization header"] * ("authorization" in self.headers)
        if len(rivals) > 1:
            raise UsageError(f"give {rivals[0]} or {rivals[1]}, not both")


@dataclass(frozen=True, kw_only=True)
class ReplyOptions(CsvOptions):
    """Those of every format, since only the reply tells which it is."""

    records: str | None = None
    sheet: str | None = None

    def given(self) -> dict[str, Any]:
        plain = ReplyOptions()
        found = {one.name: getattr(self, one.name) for one in fields(plain)}
        return {name: value for name, value in found.items() if value != getattr(plain, name)}


@dataclass(frozen=True, kw_only=True)
class PagingOptions(RequestOptions, ReplyOptions):
    body: Any = field(default=None, repr=False)
    paginate: Paginate = Paginate.LINK
    page_size: int | None = None
    limit_param: str = "limit"
    offset_param: str = "offset"
    page_param: str = "page"
    cursor_param: str = "cursor"
    next_path: str | None = None
    cursor_path: str | None = None
    cursor_field: str | None = None
    check_total: bool = True

    def __post_init__(self) -> None:
        RequestOptions.__post_init__(self)
        ReplyOptions.__post_init__(self)
        if self.only_new or self.source_column:
            raise UsageError("only_new and source_column are for files. An API has incremental")
        if self.storage:
            raise UsageError("endpoint and storage_options are for buckets and SFTP")
        if self.page_size is not None:
            whole_number("page_size", self.page_size)
        self._only_with(self.page_size, "page_size", "limit_param")
        for style, names in {
            Paginate.NEXT: ["next_path"],
            Paginate.CURSOR: ["cursor_param", "cursor_path", "cursor_field"],
            Paginate.OFFSET: ["offset_param"],
            Paginate.PAGE: ["page_param"],
        }.items():
            self._only_with(self.paginate is style, f"paginate={style}", *names)
        if self.cursor_path and self.cursor_field:
            raise UsageError("give cursor_path or cursor_field, not both")

    @property
    def secrets(self) -> dict[str, str]:
        members = settings_in(self.body, "body")
        return super().secrets | masks(
            text for place, text in members if grants_access(place, text)
        )


@dataclass(frozen=True, kw_only=True)
class SourceOptions(PagingOptions):
    incremental: str | None = None
    since_param: str = "since"
    since: Any = None
    lookback: str = "60s"
    bookmark: str | None = None
    sample: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        seconds_of(self.lookback)
        names = ("since_param", "since", "lookback", "bookmark")
        self._only_with(self.incremental, "incremental", *names)
        if self.sample is not None:
            whole_number("sample", self.sample)


@dataclass(frozen=True, kw_only=True)
class FetchOptions(PagingOptions):
    concurrency: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("concurrency", self.concurrency)


@dataclass(frozen=True, kw_only=True)
class SinkOptions(RequestOptions, WriteOptions):
    method: str | None = "POST"
    batch_size: int = 500
    batch_bytes: int = 1_000_000
    records: str | None = None
    single: bool = False
    idempotency_header: str = "Idempotency-Key"
    load_id: str | None = None
    concurrency: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("batch_size", "batch_bytes", "concurrency"):
            whole_number(name, getattr(self, name))
        _headers({self.idempotency_header: ""})
        if self.key and self.mode is not Mode.MERGE:  # a merge is refused as such
            raise UsageError("rows are only sent to a URL, so it takes no key")
        if self.allow_empty or not self.schema_changes:
            raise UsageError("allow_empty and schema_changes have no effect on a URL")
        if (self.method or "").upper() in ("", "GET", "HEAD"):
            raise UsageError("method must be one that sends a body, such as POST or PUT")
        if self.idempotency_header.lower() in self.headers:
            raise UsageError(f"each batch gets its own {self.idempotency_header}. See load_id")
        self._only_with(not self.single, "single=false", "batch_size", "batch_bytes")


def _headers(given: Any) -> dict[str, str]:
    if isinstance(given, str) and not given.lstrip().startswith("{"):
        lines = [line.partition(":") for line in given.splitlines() if line.strip()]
        if not all(colon for _, colon, _ in lines):
            raise UsageError("write headers as 'Name: value', one on each line, or as JSON")
        given = {name.strip(): value for name, _, value in lines}
    headers = {}
    for name, value in as_mapping("headers", given).items():
        if not _TOKEN.fullmatch(name):
            raise UsageError("a header's name may hold only letters, digits and marks such as -")
        if value is None or isinstance(value, Mapping | list | bytes):
            raise UsageError(f"the header {name} must be text")
        text = (str(value).lower() if isinstance(value, bool) else str(value)).strip()
        if _CONTROL.search(text):
            raise UsageError(f"{name} holds a line break or a control character")
        if name.lower() in _OUR_HEADERS:
            raise UsageError(f"the header {name} is set by Headrace")
        headers[name.lower()] = text
    return headers
