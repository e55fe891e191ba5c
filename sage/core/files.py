"""A folder on any fsspec file system, with atomic writes and checksums."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import xxhash

from sage.core.errors import MissingLibrary, StoreError

_ALWAYS_READ = 4 << 20


def is_url(location: str) -> bool:
    return "://" in location and not location.startswith("file://")


def absolute(location: str | os.PathLike[str], base: str = ".") -> str:
    """A URL or an absolute path; relative ones start at `base`."""
    location = os.fspath(location)
    if is_url(location):
        return location
    location = os.path.expanduser(location.removeprefix("file://"))
    if is_url(base) and not os.path.isabs(location):
        return f"{base.rstrip('/')}/{location}"
    return os.path.abspath(os.path.join(base, location))


def redact(text: str) -> str:
    """Text without the passwords and signed queries that URLs can hold."""
    text = re.sub(r"(://)[^/@:\s]+:(?!\d+[/\"'])[^\s\"']*@", r"\1", text)  # AWS's secrets have slashes
    return re.sub(r"(https?://[^\s?'\"]+)\?[^\s'\"]*", r"\1", text)


def file_system(location: str) -> tuple[Any, str]:
    import fsspec

    # s3fs would take them for the bucket's name, and repeat them in its error.
    if location.startswith(("s3://", "s3a://")) and redact(location) != location:
        raise StoreError(
            f"{redact(location)}: S3 takes no credentials in a URL. "
            "Take them out, and set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    try:
        return fsspec.core.url_to_fs(location)
    except (ImportError, ValueError) as error:
        raise MissingLibrary(
            f"{redact(location)}: {error}. Check the URL's scheme; S3 needs the extra sage-graph[s3]."
        ) from None


def fingerprint(*values: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(values, sort_keys=True, default=str).encode())


def checksum(path: Path) -> str:
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


def _receipt(path: Path, digest: str) -> Path:
    state = path.stat()
    return user_cache() / "verified" / fingerprint(state.st_dev, state.st_ino, state.st_size, state.st_mtime_ns, digest)


def noted_checksum(path: Path, digest: str | None = None) -> str:
    """For a large file, a receipt spares reading it again until it is written to or copied."""
    digest = digest or checksum(path)
    if path.stat().st_size > _ALWAYS_READ:
        with suppress(OSError):
            receipt = _receipt(path, digest)
            receipt.parent.mkdir(parents=True, exist_ok=True)
            receipt.touch()
    return digest


def _matches(path: Path, expected: str) -> bool:
    received = path.stat().st_size > _ALWAYS_READ and _receipt(path, expected).exists()
    return received or noted_checksum(path) == expected


def write_at(path: Path, offset: int, values: Any) -> None:
    """Put a contiguous array's bytes in a file, which other threads may be filling elsewhere."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        if values.size:
            file.seek(offset)
            file.write(values.reshape(-1).view("u1").data)


def user_cache() -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("SAGE_CACHE") or Path(root) / "sage")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


class Folder:
    """Files are written and read through local paths: in place on a disk, through a mirror otherwise."""

    def __init__(self, url: str | os.PathLike[str]) -> None:
        self.url = absolute(url).rstrip("/") or "/"
        self.remote = is_url(self.url)

    def __str__(self) -> str:
        return redact(self.url)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Folder, (self.url,)

    def __truediv__(self, name: str) -> Folder:
        return Folder(f"{self.url}/{name}")

    @cached_property
    def _location(self) -> tuple[Any, str]:
        return file_system(self.url)

    @contextmanager
    def _remote(self, name: str) -> Iterator[tuple[Any, str]]:
        system, root = self._location
        system.invalidate_cache()  # other processes write here too
        try:
            yield system, f"{root}/{name}".rstrip("/")
        except FileExistsError, FileNotFoundError, UnicodeError:
            raise
        except Exception as error:  # each file system has its own exceptions
            raise StoreError(
                f"{self} cannot be used ({redact(str(error))}). Check the URL, your credentials and the connection."
            ) from None

    @property
    def mirror(self) -> Path:
        """This folder's place in the user's cache."""
        return user_cache().joinpath(*(part for part in re.split(r"[:/]+", str(self)) if part.strip(".")))

    @property
    def scratch(self) -> Path:
        """A local place for temporary files about this folder."""
        return self.path("cache")

    def path(self, name: str = "") -> Path:
        return (self.mirror if self.remote else Path(self.url)) / name

    def exists(self, name: str = "") -> bool:
        if not self.remote:
            return self.path(name).exists()
        with self._remote(name) as (system, path):
            return bool(system.exists(path))

    def names(self) -> list[str]:
        if not self.remote:
            return sorted(os.listdir(self.url)) if os.path.isdir(self.url) else []
        with self._remote("") as (system, path):
            found = system.ls(path, detail=False) if system.exists(path) else []
        return sorted(entry.rstrip("/").rsplit("/", 1)[-1] for entry in found)

    def files(self) -> list[str]:
        """At any depth."""
        if not self.remote:
            return [path.relative_to(self.url).as_posix() for path in Path(self.url).rglob("*") if path.is_file()]
        with self._remote("") as (system, root):
            return [path.removeprefix(f"{root}/") for path in system.find(root)]

    @contextmanager
    def writing(self, name: str, mirrored: bool = True) -> Iterator[Path]:
        """A local path to fill; the file appears whole or not at all. A `mirrored` remote file stays in the cache."""
        with replacing(self.path(name)) as temporary:
            yield temporary
            if self.remote:
                with self._remote(name) as (system, path):
                    if "s3" not in system.protocol:  # there it would create a mistyped bucket
                        system.makedirs(path.rsplit("/", 1)[0], exist_ok=True)
                    system.put_file(str(temporary), path)
        if self.remote and not mirrored:
            self.path(name).unlink()

    def fetch(self, name: str, expected: str) -> Path:
        """A local path to an immutable file that has the expected checksum."""
        local = self.path(name)
        if local.exists() and _matches(local, expected):
            return local
        if self.remote and self.exists(name):
            with replacing(local) as temporary, self._remote(name) as (system, path):
                system.get_file(path, str(temporary))
        if not local.exists():
            raise StoreError(f"{self}/{name} is missing. Restore it, or run the job into a new output.")
        if not _matches(local, expected):
            raise StoreError(
                f"{self}/{name} is damaged: its checksum differs from the manifest's. "
                "Restore it, or run the job into a new output."
            )
        return local

    @contextmanager
    def reading(self, name: str) -> Iterator[Any]:
        """A remote file, of which only the bytes that are read are downloaded."""
        with self._remote(name) as (system, path), system.open(path, cache_type="none") as file:
            yield file

    def read_text(self, name: str) -> str:
        if not self.remote:
            return self.path(name).read_text("utf-8-sig")
        with self._remote(name) as (system, path):
            return str(system.cat_file(path).decode("utf-8-sig"))

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as path:
            path.write_text(text, "utf-8")

    def create_text(self, name: str, text: str) -> None:
        """Write a file only if it does not exist; raises FileExistsError otherwise."""
        if self.remote:
            with self._remote(name) as (system, path):
                try:
                    system.pipe_file(path, text.encode(), mode="create")
                except OSError:
                    # Servers word a refusal differently, and a retry is refused if the first try got through.
                    if not system.exists(path):
                        raise
                    if system.cat_file(path) != text.encode():
                        raise FileExistsError(path) from None
            return
        draft = f".{uuid.uuid4().hex}"
        self.write_text(draft, text)
        try:
            os.link(self.path(draft), self.path(name))
        except OSError:  # no hard links here, or the file exists, which this reports too
            with self.path(name).open("x", encoding="utf-8") as file:
                file.write(text)
        finally:
            self.path(draft).unlink()

    def remove(self, name: str = "") -> None:
        if self.remote and self.exists(name):
            with self._remote(name) as (system, path):
                system.rm(path, recursive=True)
        if self.path(name).is_dir():
            shutil.rmtree(self.path(name), ignore_errors=True)
        else:
            self.path(name).unlink(missing_ok=True)


@contextmanager
def writing_to(output: Folder) -> Iterator[None]:
    """Turn what the system refuses into a message."""
    try:
        yield
    except OSError as error:
        raise StoreError(
            redact(f"Cannot use {error.filename or output} ({error.strerror or error}). ")
            + "Check the path, its permissions and the free space. The published model is untouched."
        ) from None
