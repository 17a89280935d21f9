"""A file or pipe that readers can open repeatedly, decompressed and decoded."""

import codecs
import io
import mmap
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO

import webencodings

from longfold.errors import InputError
from longfold.system import limits

STANDARD_INPUT = Path("-")
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}
_PREFIX_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 16  # Decoding is fastest within the CPU cache.


def strip_compression_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path


def _copy_pipe(pipe: BinaryIO) -> mmap.mmap | bytes:
    """Map a copy of `pipe`. The copy has no name, so a killed process cannot leave it behind."""
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        return mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ) if copy.tell() else b""


@dataclass(frozen=True)
class InputFile:
    path: Path
    name: str  # for messages
    encoding: str  # unless the file starts with a byte-order mark
    piped_content: mmap.mmap | bytes | None = None

    @classmethod
    def from_path(cls, path: Path, encoding: str) -> "InputFile":
        if path == STANDARD_INPUT:
            return cls(path, "standard input", encoding, _copy_pipe(sys.stdin.buffer))
        if path.is_file():
            return cls(path, str(path), encoding)
        with path.open("rb") as pipe:
            return cls(path, str(path), encoding, _copy_pipe(pipe))

    @property
    def is_pipe(self) -> bool:
        return self.piped_content is not None

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.piped_content is None else len(self.piped_content)

    @contextmanager
    def open_bytes(self) -> Iterator[Any]:
        compression = COMPRESSIONS.get(self.path.suffix.lower())
        with nullcontext(self.piped_content) if self.is_pipe else self.path.open("rb") as source:
            if not compression and not self.is_pipe:
                yield source
                return
            import pyarrow as pa

            try:
                yield pa.input_stream(pa.py_buffer(source) if self.is_pipe else source, compression)
            except OSError as error:
                if not compression:
                    raise
                raise InputError(
                    f"{self.name} is not a whole {compression} file: {error}"
                ) from None

    @cached_property
    def codec(self) -> str:
        """Python's name for the encoding of the byte-order mark, or else for `encoding`."""
        try:
            "".encode(self.encoding)  # Unlike a lookup, this rejects codecs such as base64.
        except LookupError:
            raise InputError(
                f"There is no encoding {self.encoding!r}. Try cp1252 or utf-16."
            ) from None
        fallback = webencodings.Encoding(self.encoding, codecs.lookup(self.encoding))
        with self.open_bytes() as stream:
            return str(webencodings.decode(stream.read(3), fallback)[1].codec_info.name)

    def read_prefix(self) -> str:
        """Return the start of the text, ignoring decoding errors."""
        with self.open_bytes() as stream:
            return str(stream.read(_PREFIX_BYTES), self.codec, "ignore").removeprefix("\ufeff")

    def _make_decoding_error(self, error: UnicodeError, line: int) -> InputError:
        """`line` is the line being read, which the undecodable chunk of bytes continues."""
        if isinstance(error, UnicodeDecodeError):
            decoded = error.object[: error.start].decode(self.codec, "ignore")
            line += decoded.count("\n") or decoded.count("\r")
        message = f"{self.name}, line {line} is not {self.codec} text. Correct that line"
        if self.codec != codecs.lookup(self.encoding).name:
            return InputError(f"{message}.")  # The byte-order mark overrides the option.
        example = "cp1252" if self.codec == "utf-8" else "utf-8 or --encoding latin-1"
        return InputError(f"{message}, or name the file's encoding, such as --encoding {example}.")

    @cached_property
    def _max_expanded_size(self) -> int:
        return limits.MAX_DOCUMENT_BYTES + limits.MAX_COMPRESSION_RATIO * self.size

    def _make_expansion_error(self) -> InputError:
        return InputError(
            f"{self.name} expands over {limits.MAX_COMPRESSION_RATIO} times, which is the limit. "
            "If you trust it, decompress it first."
        )

    def iter_utf8_chunks(self) -> Iterator[bytes]:
        """Yield the text as chunks of valid UTF-8, which may split a character."""
        decoder, remaining = codecs.getincrementaldecoder(self.codec)(), self._max_expanded_size
        with self.open_bytes() as stream:
            try:
                while chunk := stream.read(_CHUNK_BYTES):
                    if (remaining := remaining - len(chunk)) < 0:
                        raise self._make_expansion_error()
                    text = decoder.decode(chunk)
                    yield chunk if self.codec == "utf-8" else text.encode(errors="replace")
                decoder.decode(b"", final=True)
            except UnicodeError:
                deque(self.iter_lines(), 0)  # Counts the lines, and raises an error that names one.
                raise

    def iter_lines(self, max_length: int | None = None) -> Iterator[str]:
        """Yield the lines with their line ends. `max_length` defaults to the document limit."""
        max_length = max_length or limits.MAX_DOCUMENT_BYTES
        remaining = self._max_expanded_size
        with self.open_bytes() as stream, io.TextIOWrapper(stream, self.codec, newline="") as text:
            line_count = 0
            try:
                for line in iter(partial(text.readline, max_length + 1), ""):
                    line_count += 1
                    if (length := len(line)) > max_length:
                        raise limits.make_size_error(f"A line of {self.name}", max_length)
                    if (remaining := remaining - length) < 0:
                        raise self._make_expansion_error()
                    # Concatenated files have a byte-order mark at the start of each part.
                    yield line.removeprefix("\ufeff")
            except UnicodeError as error:
                raise self._make_decoding_error(error, line_count + 1) from None
