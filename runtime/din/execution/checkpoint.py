"""A safetensors checkpoint in a folder or on the Hub. Tensors are fetched only when asked for."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from urllib.parse import quote

import huggingface_hub as hub
import torch
from huggingface_hub import errors as hub_errors

from din.errors import DinError
from din.execution import mapped
from din.execution.header import Entry, Header, read_header
from din.execution.hub_client import download_files, explaining_hub_errors
from din.execution.mirror import CONNECTIONS, Mirror, fill
from din.state.durable import write_file

# Called with an activity, the bytes done and the bytes in all.
Progress = Callable[[str, int, int], None]
# By tensor, the ranges of its first dimension that are needed; None for all of it.
Rows = Mapping[str, Sequence[range] | None]

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
DIGEST_FILE = "weights.digest"
DESCRIPTIVE_FILES = [
    *("config.json", "generation_config.json", INDEX_FILE, "chat_template.json", "chat_template.jinja"),
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json", "merges.txt"),
    *("special_tokens_map.json", "added_tokens.json"),
]
SAMPLED_BYTES = 2**16
# To name the weights, this much of each tensor is read. On the Hub each costs a request.
LEADING_BYTES = 2**14
SAMPLED_EXPERT_TENSORS = 256  # a model may have tens of thousands


class Checkpoint:
    """A checkpoint in a folder."""

    revision: str | None = None

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder
        self._headers: dict[str, Header] = {}
        if not (folder / "config.json").is_file():
            raise DinError(f"{name} has no config.json, so it is not a transformers checkpoint")

    @cached_property
    def files(self) -> dict[str, str]:
        """The file that holds each tensor."""
        if not (self.folder / INDEX_FILE).is_file():
            return dict.fromkeys(self._single_file_tensors(), SINGLE_FILE)
        try:
            return dict(json.loads((self.folder / INDEX_FILE).read_bytes())["weight_map"])
        except (ValueError, KeyError, TypeError) as error:
            raise DinError(f"{INDEX_FILE} of {self.name} is not a valid index: {error!r}") from None

    def identity(self) -> bytes:
        """Equal on two machines when they have the same checkpoint. Samples the weights, to stay quick."""
        digest = hashlib.sha256((self.folder / "config.json").read_bytes())
        for file in sorted(set(self.files.values())):
            self._header(file)  # a damaged file is reported now
            with (self.folder / file).open("rb") as stream:
                size = stream.seek(0, 2)
                for eighth in range(1, 9):
                    stream.seek(max(0, size * eighth // 8 - SAMPLED_BYTES))
                    digest.update(stream.read(SAMPLED_BYTES))
        return digest.digest()

    def identify_weights(self) -> str:
        """Names stored folders. Unlike `identity`, it outlasts a new config, new shards or another source.

        Experts are drawn by a hash, since every nth might be only one projection, which tuning left alone.
        """
        experts = [name for name in self.files if re.search(r"\.experts\.\d+\.", name)]
        experts.sort(key=lambda name: hashlib.sha256(name.encode()).digest())
        names = sorted(self.files.keys() - experts[SAMPLED_EXPERT_TENSORS:])
        digest = hashlib.sha256()
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            list(pool.map(self._header, set(self.files.values())))  # once each, before threads share them
            for sample in pool.map(self._sample, names):
                digest.update(sample)
        return digest.hexdigest()[:16]

    def fetch(self, tensors: Rows, progress: Progress) -> None:
        """Makes these tensors readable. In a folder they already are."""

    def read(self, tensor: str) -> torch.Tensor:
        """A view of the mapped file: copy what is to be kept, and touch only rows that were fetched."""
        return mapped.view(self._path(self.files[tensor]), self._entry(tensor))

    def _entry(self, tensor: str) -> Entry:
        if (entry := self._header(self.files[tensor]).get(tensor)) is None:
            raise DinError(f"{self.files[tensor]} of {self.name} lacks {tensor}, which its index puts there")
        return entry

    def _sample(self, tensor: str) -> bytes:
        dtype, shape, span = self._entry(tensor)
        return f"{tensor} {dtype} {shape}".encode() + self._peek(self.files[tensor], span[:LEADING_BYTES])

    def _peek(self, file: str, span: range) -> bytes:
        with (self.folder / file).open("rb") as stream:
            return os.pread(stream.fileno(), len(span), span.start)

    def _path(self, file: str) -> Path:
        return self.folder / file

    def _header(self, file: str) -> Header:
        if file not in self._headers:
            self._headers[file] = read_header(self.folder / file)
        return self._headers[file]

    def _single_file_tensors(self) -> Header:
        if not (self.folder / SINGLE_FILE).is_file():
            raise self._needs_safetensors()
        return self._header(SINGLE_FILE)

    def _needs_safetensors(self) -> DinError:
        return DinError(
            f"{self.name} has neither {SINGLE_FILE} nor {INDEX_FILE}: weights in safetensors are needed, "
            "because .bin files are pickles, which can run code"
        )


class HubCheckpoint(Checkpoint):
    """A checkpoint on the Hub, held at one commit. Its folder is the Hub cache's snapshot.

    A weight file that is not whole in that folder is read from a mirror, which holds only what was fetched.
    """

    def __init__(self, name: str, revision: str | None) -> None:
        super().__init__(name, download_files(name, DESCRIPTIVE_FILES, revision))
        self.revision = self.folder.name
        # Within the repository's folder, so that removing the model from the cache removes this too.
        self._own_folder = self.folder.parents[1] / "din" / self.folder.name
        self._mirrors: dict[str, Mirror | None] = {}
        self._fetched: set[str] = set()

    def identity(self) -> bytes:
        return self.folder.name.encode()

    def identify_weights(self) -> str:
        """A commit never changes, so the Hub is asked only once."""
        with suppress(OSError):
            return (self._own_folder / DIGEST_FILE).read_text()
        with explaining_hub_errors(self.name, self.revision):
            digest = super().identify_weights()
        with suppress(OSError):
            write_file(self._own_folder / DIGEST_FILE, digest.encode())
        return digest

    def fetch(self, tensors: Rows, progress: Progress) -> None:
        with explaining_hub_errors(self.name, self.revision):
            with ThreadPoolExecutor(CONNECTIONS) as pool:
                mirrors = pool.map(self._mirror, {self.files[tensor] for tensor in tensors})
                wanted: dict[Mirror, list[range]] = {mirror: [] for mirror in mirrors if mirror}
            for tensor, rows in tensors.items():
                if mirror := self._mirror(self.files[tensor]):
                    wanted[mirror] += self._entry(tensor).spans_of(rows)
            fill(wanted, partial(progress, "downloading"))
        self._fetched.update(tensors)

    def read(self, tensor: str) -> torch.Tensor:
        assert tensor in self._fetched  # a mirror's holes would be read as zeros
        return super().read(tensor)

    def _mirror(self, file: str) -> Mirror | None:
        if file not in self._mirrors:
            place = self._own_folder / f"{quote(file, safe='')}.sparse"
            url = hub.hf_hub_url(self.name, file, revision=self.revision)
            self._mirrors[file] = None if (self.folder / file).is_file() else Mirror(place, url)
        return self._mirrors[file]

    def _peek(self, file: str, span: range) -> bytes:
        """Not into the mirror, where it would hold up the executors and cut their ranges into many."""
        return mirror.remote.read(span) if (mirror := self._mirror(file)) else super()._peek(file, span)

    def _path(self, file: str) -> Path:
        return mirror.path if (mirror := self._mirror(file)) else super()._path(file)

    def _header(self, file: str) -> Header:
        return mirror.header if (mirror := self._mirror(file)) else super()._header(file)

    def _single_file_tensors(self) -> Header:
        with explaining_hub_errors(self.name, self.revision):
            try:
                return self._header(SINGLE_FILE)
            except hub_errors.RemoteEntryNotFoundError:
                raise self._needs_safetensors() from None


def open_checkpoint(model: str, revision: str | None = None) -> Checkpoint:
    folder = Path(model).expanduser()
    if folder.is_dir():
        if revision is not None:
            raise DinError(f"{model} is a folder, and only a model on the Hub has revisions")
        try:
            return Checkpoint(model, folder)
        except OSError as error:
            raise DinError(f"cannot read {model}: {error}") from None
    check_hub_id(model)
    return HubCheckpoint(model, revision)


def check_hub_id(model: str) -> None:
    try:
        hub.utils.validate_repo_id(model)  # type: ignore[attr-defined]
    except hub_errors.HFValidationError:
        raise DinError(f"{model} is neither a folder nor a Hub id such as ORGANISATION/NAME") from None
