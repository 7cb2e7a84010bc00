"""A safetensors checkpoint in a folder or on the Hub. Weight files are fetched only when asked for."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub as hub
import torch
from huggingface_hub import errors as hub_errors
from safetensors import SafetensorError, safe_open
from tqdm import tqdm

from din.errors import DinError

# Called with an activity, the bytes done and the bytes in all.
Progress = Callable[[str, int, int], None]
# By tensor, the ranges of its first dimension that are needed; None for all of it.
Rows = Mapping[str, Sequence[range] | None]

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
DESCRIPTIVE_FILES = [
    *("config.json", "generation_config.json", INDEX_FILE, "chat_template.json", "chat_template.jinja"),
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json", "merges.txt"),
    *("special_tokens_map.json", "added_tokens.json"),
]
SAMPLED_BYTES = 2**16


class Checkpoint:
    """A checkpoint in a folder."""

    revision: str | None = None

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder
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
            with self._open(file), (self.folder / file).open("rb") as stream:
                size = stream.seek(0, 2)
                for eighth in range(1, 9):
                    stream.seek(max(0, size * eighth // 8 - SAMPLED_BYTES))
                    digest.update(stream.read(SAMPLED_BYTES))
        return digest.digest()

    def fetch(self, tensors: Rows, progress: Progress) -> None:
        """Makes these tensors readable. In a folder they already are."""

    def read(self, tensor: str) -> torch.Tensor:
        """A view of the mapped file: copy what is to be kept."""
        with self._open(self.files[tensor]) as file:
            found: torch.Tensor = file.get_tensor(tensor)
        return found

    def _single_file_tensors(self) -> Iterable[str]:
        if not (self.folder / SINGLE_FILE).is_file():
            raise self._needs_safetensors()
        with self._open(SINGLE_FILE) as file:
            return list(file.keys())

    def _needs_safetensors(self) -> DinError:
        return DinError(
            f"{self.name} has neither {SINGLE_FILE} nor {INDEX_FILE}: weights in safetensors are needed, "
            "because .bin files are pickles, which can run code"
        )

    @contextmanager
    def _open(self, file: str) -> Iterator[Any]:
        path = self.folder / file
        try:
            with safe_open(path, framework="pt") as opened:
                yield opened
        except (SafetensorError, OSError) as error:
            raise DinError(f"{path} is missing, truncated or damaged: {error}") from None


class HubCheckpoint(Checkpoint):
    """A checkpoint on the Hub, held at one commit. Its folder is the Hub cache's snapshot."""

    def __init__(self, name: str, revision: str | None) -> None:
        with _explaining_hub_errors(name, revision):
            folder = hub.snapshot_download(
                name, revision=revision, allow_patterns=DESCRIPTIVE_FILES, tqdm_class=_reporting_bar(None)
            )
        super().__init__(name, Path(folder))
        self.revision = self.folder.name

    def identity(self) -> bytes:
        return self.folder.name.encode()

    def fetch(self, tensors: Rows, progress: Progress) -> None:
        for file in sorted({self.files[tensor] for tensor in tensors}):
            with _explaining_hub_errors(self.name, self.revision):
                progress("downloading", 0, 0)
                hub.hf_hub_download(
                    self.name, file, revision=self.revision, tqdm_class=_reporting_bar(progress)
                )

    def _single_file_tensors(self) -> Iterable[str]:
        if (self.folder / SINGLE_FILE).is_file():
            return super()._single_file_tensors()
        with _explaining_hub_errors(self.name, self.revision):
            if SINGLE_FILE not in hub.list_repo_files(self.name, revision=self.revision):
                raise self._needs_safetensors()
            return hub.parse_safetensors_file_metadata(self.name, SINGLE_FILE, revision=self.revision).tensors


def open_checkpoint(model: str, revision: str | None = None) -> Checkpoint:
    folder = Path(model).expanduser()
    if folder.is_dir():
        if revision is not None:
            raise DinError(f"{model} is a folder, and only a model on the Hub has revisions")
        try:
            return Checkpoint(model, folder)
        except OSError as error:
            raise DinError(f"cannot read {model}: {error}") from None
    try:
        hub.utils.validate_repo_id(model)  # type: ignore[attr-defined]
    except hub_errors.HFValidationError:
        raise DinError(f"{model} is neither a folder nor a Hub id such as ORGANISATION/NAME") from None
    return HubCheckpoint(model, revision)


def _reporting_bar(progress: Progress | None) -> Any:
    """A progress bar for the Hub's client that draws nothing and tells `progress` instead."""

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})

        def update(self, amount: int = 1) -> None:
            self.n += amount
            if progress:
                progress("downloading", int(self.n), int(self.total or 0))

    return Bar


@contextmanager
def _explaining_hub_errors(model: str, revision: str | None) -> Iterator[None]:
    try:
        yield
    except DinError:
        raise
    except Exception as error:
        # The client wraps the Hub's answer in a "not in the cache" error.
        cause = error.__cause__ if isinstance(error, hub_errors.LocalEntryNotFoundError) else None
        raise DinError(_explain(cause or error, model, revision)) from None


def _explain(error: BaseException, model: str, revision: str | None) -> str:
    if isinstance(error, hub_errors.GatedRepoError):
        return f"{model} is gated: accept its terms on the Hub, and give a token (HF_TOKEN or tokenSecret)"
    if isinstance(error, hub_errors.RevisionNotFoundError):
        return f"{model} has no revision {revision!r} on the Hub"
    if isinstance(error, hub_errors.RemoteEntryNotFoundError):
        return f"{model} lacks a file that its index names: {error.response.url}"
    if isinstance(error, hub_errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        return (
            f"{model} was not found, as a folder or on the Hub (HTTP {error.response.status_code}): "
            "check the name, or give a token (HF_TOKEN or tokenSecret) if it is private"
        )
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    return f"cannot fetch {model} from the Hub at {hub.constants.ENDPOINT}: {reason}"
