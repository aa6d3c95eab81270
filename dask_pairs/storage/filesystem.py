"""One interface for local paths and URLs. Credentials are never pickled or displayed."""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from dask_pairs.errors import DaskPairsError, InputError, RereadRequired
from dask_pairs.storage.credentials import PASSWORD_PATTERN, QUERY_PATTERN, redact_credentials

_URL_SCHEME_PATTERN = re.compile(r"([A-Za-z][\w+.-]+)://")
_ARROW_SCHEMES = {"s3", "gs", "gcs", "hdfs", "viewfs", "abfs", "abfss"}
_FILE_URL_PATTERN = re.compile(r"file://(?:localhost(?=/))?", re.IGNORECASE)
# Arrow reports an authorization failure as an OSError with the storage service's message.
_ACCESS_DENIED_PATTERN = re.compile(
    r"(?:access|permission)[_ ]?denied|forbidden|not authorized", re.I
)
_SCHEME_ALIASES = {"s3a": "s3", "s3n": "s3"}

# Size and modification time.
type FileFingerprint = tuple[int, int | None]


@contextmanager
def suppress_access_denied() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not (isinstance(error, PermissionError) or _ACCESS_DENIED_PATTERN.search(str(error))):
            raise


class Entry(NamedTuple):
    """An entry of a directory listing."""

    name: str
    is_directory: bool
    is_link: bool = False


class LocalFileSystem:
    """The local file system."""

    error_types: tuple[type[Exception], ...] = (OSError, pa.ArrowException)

    @cached_property
    def arrow(self) -> pa.fs.FileSystem:
        from pyarrow.fs import LocalFileSystem

        return LocalFileSystem()

    def __reduce__(self) -> tuple[object, ...]:
        return LocalFileSystem, ()

    def get_arrow_path(self, path: str) -> str:
        """Return `path` as `arrow` accepts it."""
        return path

    def format_name(self, path: str) -> str:
        return path

    def redact_secrets(self, text: str) -> str:
        """Return `text` without the credentials of this file system."""
        return text

    def format_error(self, error: Exception) -> str:
        if isinstance(error, FileNotFoundError):
            return "it does not exist. On a cluster, every worker must see the same paths"
        reason = getattr(error, "strerror", None) or str(error)
        return reason.strip().partition("\n")[0].rstrip(".")

    def is_directory(self, path: str) -> bool | None:
        """Return whether `path` is a directory, or None if it does not exist."""
        return os.path.isdir(path) if os.path.lexists(path) else None

    def list_directory(self, path: str) -> list[Entry]:
        with os.scandir(path) as entries:
            return [Entry(entry.name, entry.is_dir(), entry.is_symlink()) for entry in entries]

    def list_recursive(self, path: str) -> dict[str, list[Entry]]:
        """Return the entries below `path` by directory, or {} if that has no benefit."""
        return {}

    def resolve_path(self, path: str) -> str:
        """Return the canonical form of `path`, with symbolic links resolved."""
        return os.path.realpath(path)

    def get_fingerprint(self, path: str) -> FileFingerprint:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.ESPIPE, "it is a pipe or a device. Write its rows to a file first")
        return status.st_size, status.st_mtime_ns

    def open(self, path: str) -> pa.NativeFile:
        return pa.OSFile(os.fsencode(path))

    def remove_directory(self, path: str) -> None:
        os.rmdir(path)


class RemoteFileSystem(LocalFileSystem):
    """An object store or server. Its pickle has no credentials: workers use their own."""

    # Each client library defines its own exception types.
    error_types = (Exception,)

    def __init__(self, scheme: str, authority: str, query: str) -> None:
        self._scheme, self._authority = scheme, authority
        self.is_arrow_native = scheme in _ARROW_SCHEMES
        # Both may contain credentials.
        self.root_url, self.query = f"{scheme}://{authority}", query

    def __reduce__(self) -> tuple[object, ...]:
        return _create_filesystem, (redact_credentials(f"{self.root_url}/{self.query}"),)

    @cached_property
    def _connection(self) -> tuple[pa.fs.FileSystem, str]:
        """The Arrow file system, and the path of the URL's root in it."""
        from pyarrow import fs

        if self.is_arrow_native:
            filesystem, root = fs.FileSystem.from_uri(f"{self.root_url}/{self.query}")
        else:
            from fsspec.core import url_to_fs

            fsspec_filesystem, root = url_to_fs(self.root_url + "/")
            filesystem = fs.PyFileSystem(fs.FSSpecHandler(fsspec_filesystem))
        return filesystem, root.rstrip("/")

    @property
    def arrow(self) -> pa.fs.FileSystem:
        return self._connection[0]

    @property
    def has_url_options(self) -> bool:
        """Whether the URL has credentials or a query string, which `format_name` omits."""
        return bool(self.query) or self.format_name("") != self.root_url

    def get_arrow_path(self, path: str) -> str:
        suffix = "" if self.is_arrow_native else self.query
        return self._connection[1] + path + suffix

    def format_name(self, path: str) -> str:
        return redact_credentials(self.root_url) + path

    def format_error(self, error: Exception) -> str:
        if isinstance(error, FileNotFoundError):
            return super().format_error(error)
        reason = super().format_error(error)
        if isinstance(error, ImportError):
            return redact_credentials(reason)
        return (
            f"{self.redact_secrets(reason)}. Check the address and the credentials. Workers need "
            "their own, from their environment or configuration files"
        )

    def redact_secrets(self, text: str) -> str:
        text = redact_credentials(text)
        # A server's message may contain the credentials outside a URL.
        secrets = self._authority.rpartition("@")[0].split(":") + self.query[1:].split("&")
        # Longest first, since the user name may be a substring of the password.
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = text.replace(secret, "...")
        return text

    def is_directory(self, path: str) -> bool | None:
        file_info = self.arrow.get_file_info(self.get_arrow_path(path))
        return None if file_info.type.name == "NotFound" else not file_info.is_file

    def list_directory(self, path: str) -> list[Entry]:
        return self._list_entries(path, recursive=False)[path]

    def list_recursive(self, path: str) -> dict[str, list[Entry]]:
        return self._list_entries(path, recursive=True)

    def _list_entries(self, path: str, recursive: bool) -> dict[str, list[Entry]]:
        from pyarrow.fs import FileSelector

        listings: dict[str, list[Entry]] = {path: []}
        selector = FileSelector(self.get_arrow_path(path), recursive=recursive)
        for file_info in self.arrow.get_file_info(selector):
            key = file_info.path.removeprefix(self._connection[1])
            # Arrow lists the S3 prefix `path//` as `path` itself, unless the listing is recursive.
            if "//" in key or (key == path and self._scheme == "s3"):
                # An empty path component becomes an entry with an empty name.
                listings.setdefault(key.partition("//")[0], []).append(Entry("", True))
            elif (entry_path := key.rstrip("/")) != path:
                directory, _, name = entry_path.rpartition("/")
                listings.setdefault(directory, []).append(Entry(name, not file_info.is_file))
        return listings

    def resolve_path(self, path: str) -> str:
        return self.format_name(path)

    def get_fingerprint(self, path: str) -> FileFingerprint:
        file_info = self.arrow.get_file_info(self.get_arrow_path(path))
        if not file_info.is_file:
            raise FileNotFoundError(path)
        return file_info.size, file_info.mtime_ns

    def open(self, path: str) -> pa.NativeFile:
        return self.arrow.open_input_file(self.get_arrow_path(path))

    def remove_directory(self, path: str) -> None:
        self.arrow.delete_dir(self.get_arrow_path(path))


_LOCAL_FILESYSTEM = LocalFileSystem()


class Location(NamedTuple):
    """A file or directory, identified by its absolute `path` in `filesystem`."""

    filesystem: LocalFileSystem
    path: str

    def __repr__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        return self.filesystem.format_name(self.path)

    @property
    def is_remote(self) -> bool:
        return isinstance(self.filesystem, RemoteFileSystem)

    @property
    def arrow_path(self) -> str:
        return self.filesystem.get_arrow_path(self.path)

    @property
    def parent(self) -> Location:
        return Location(self.filesystem, self.path.rpartition("/")[0])

    @property
    def base_name(self) -> str:
        return self.path.rpartition("/")[2]

    def get_child(self, name: str) -> Location:
        return Location(self.filesystem, f"{self.path.rstrip('/')}/{name}")

    def resolve_path(self) -> str:
        return self.filesystem.resolve_path(self.path)

    def is_directory(self) -> bool | None:
        """Return whether this is a directory, or None if it does not exist."""
        return self.filesystem.is_directory(self.path)

    def exists(self) -> bool:
        return self.is_directory() is not None

    def list_entries(self) -> list[Entry]:
        return self.filesystem.list_directory(self.path)

    def list_children(self) -> list[Location]:
        return [self.get_child(entry.name) for entry in self.list_entries()]

    def open(self) -> pa.NativeFile:
        return self.filesystem.open(self.path)

    def open_output(self) -> pa.NativeFile:
        return self.filesystem.arrow.open_output_stream(self.arrow_path)

    def read_bytes(self) -> bytes:
        with self.open() as source:
            return source.read()

    def write_bytes(self, content: bytes) -> None:
        with self.open_output() as sink:
            sink.write(content)

    def move(self, target: Location) -> None:
        self.filesystem.arrow.move(self.arrow_path, target.arrow_path)

    def delete(self) -> None:
        self.filesystem.arrow.delete_file(self.arrow_path)

    def create_directory(self) -> None:
        self.filesystem.arrow.create_dir(self.arrow_path)

    def remove_if_empty(self) -> None:
        if not self.list_entries():
            self.filesystem.remove_directory(self.path)

    @contextmanager
    def translate_errors(self, action: str = "read", hint: str = "") -> Iterator[None]:
        """Raise file system errors as an InputError with `action`, this path and `hint`."""
        try:
            yield
        except DaskPairsError, RereadRequired, MemoryError:
            raise
        except self.filesystem.error_types as error:
            suffix = f" {hint}" if hint and not getattr(error, "errno", None) else ""
            reason = self.filesystem.format_error(error)
            raise InputError(f"Cannot {action} {self.name}: {reason}.{suffix}") from None

    @contextmanager
    def detect_changes(self, fingerprint: FileFingerprint) -> Iterator[None]:
        """Raise InputError on exit, replacing any other error, if `fingerprint` changed."""
        try:
            yield
        except Exception:
            self.verify_unchanged(fingerprint)
            raise
        self.verify_unchanged(fingerprint)

    def get_fingerprint(self) -> FileFingerprint:
        with self.translate_errors():
            return self.filesystem.get_fingerprint(self.path)

    def verify_unchanged(self, fingerprint: FileFingerprint) -> None:
        if self.get_fingerprint() != fingerprint:
            raise InputError(
                f"{self.name} changed while it was being read. Run again once nothing writes to it."
            ) from None


def parse_location(path_or_url: str | os.PathLike[str]) -> Location:
    """Return the location of a local path or a URL, without accessing it."""
    text = os.fspath(path_or_url)
    if file_url := _FILE_URL_PATTERN.match(text):
        text = unquote(text[file_url.end() :], errors="surrogateescape")
    if not (scheme_match := _URL_SCHEME_PATTERN.match(text)):
        path = os.path.join(os.getcwd(), os.path.expanduser(text))
        # After a symbolic link, ".." cannot be resolved lexically.
        path = path if ".." in path.split(os.sep) else os.path.normpath(path)
        return Location(_LOCAL_FILESYSTEM, path.replace(os.sep, "/"))
    query = f"?{match[2]}" if (match := QUERY_PATTERN.search(text)) else ""
    authority_and_path = text.removesuffix(query)[scheme_match.end() :]
    password = match[0] if (match := PASSWORD_PATTERN.search(text)) else ""
    host, slash, path = authority_and_path.removeprefix(password).partition("/")
    scheme = _SCHEME_ALIASES.get(scheme_match[1].lower(), scheme_match[1].lower())
    filesystem = RemoteFileSystem(scheme, password.replace("/", "%2F") + host, query)
    return Location(filesystem, (slash + path).rstrip("/"))


def _create_filesystem(url: str) -> LocalFileSystem:
    return parse_location(url).filesystem
