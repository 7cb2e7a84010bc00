"""Reads a model as far as a check needs, and leaves nothing in the Hub's cache."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

import huggingface_hub as hub
from huggingface_hub import errors

from din.doctor.findings import Unknown
from din.doctor.models import Hub, Opened, Unusable
from din.errors import DinError
from din.execution.checkpoint import INDEX_FILE, SINGLE_FILE, check_hub_id
from din.execution.hub_client import HubError, explaining_hub_errors
from din.execution.model import open_model, read_profile
from din.spec.model import ModelSpec
from din.spec.resources import NetworkSpec

_CONFIG = "config.json"
_WEIGHTS = re.compile(r"model[^/]*\.safetensors")


def open_for_check(model: ModelSpec, spec: NetworkSpec, source: Hub) -> Opened:
    try:
        if Path(model.source).expanduser().is_dir() and source.endpoint is None:
            return open_model(model.source, model.revision, spec.dtype, spec.quantization).profile
        check_hub_id(model.source)
        with TemporaryDirectory(prefix="din-") as scratch:
            folder = _fetch_config(model, source, scratch)
            return _profile_in(folder, model, spec) if isinstance(folder, str) else folder
    except DinError as error:
        return Unusable(str(error), "Correct the model's name or its files, or choose another.")


def download_bytes(model: ModelSpec, seconds: float) -> int:
    """The weights as the Hub stores them, whatever their type in memory. 0 if it does not say."""
    try:
        with explaining_hub_errors(model.source, model.revision):
            info = hub.model_info(model.source, revision=model.revision, files_metadata=True, timeout=seconds)
    except HubError:
        return 0
    # Not every such file: some repositories have a second copy, in another layout.
    return sum(each.size or 0 for each in info.siblings or () if _WEIGHTS.fullmatch(each.rfilename))


def _profile_in(folder: str, model: ModelSpec, spec: NetworkSpec) -> Opened:
    try:
        return read_profile(folder, None, spec.dtype, spec.quantization)
    except DinError as error:
        raise DinError(str(error).replace(folder, model.source)) from None


def _fetch_config(model: ModelSpec, source: Hub, scratch: str) -> str | Unusable | Unknown:
    name, api = model.source, hub.HfApi(source.endpoint, token=source.token or False)
    try:
        with explaining_hub_errors(name, model.revision, source.endpoint, source.token):
            info = api.model_info(name, revision=model.revision)
            if not {each.rfilename for each in info.siblings or ()} & {SINGLE_FILE, INDEX_FILE}:
                return Unusable(f"{name} has no weights in safetensors", "Choose a copy that has.")
            return str(Path(api.hf_hub_download(name, _CONFIG, revision=info.sha, cache_dir=scratch)).parent)
    except HubError as error:
        answer = error.answer
        if isinstance(answer, errors.GatedRepoError):
            token = "the token's account has not been let in" if source.token else "there is no token"
            where = "in spec.model.tokenSecret" if source.endpoint else "in HF_TOKEN"
            advice = f"Accept its terms on the Hub, and give that account's token {where}."
            return Unusable(f"{name} is gated, and {token}", advice)
        if answer is not None and answer.response.status_code in (401, 403, 404):
            return Unusable(str(error), "Correct the model's name, its revision or the token.")
        if source.endpoint:  # the pods may reach what this machine cannot
            return Unknown(str(error), "Run this where that Hub can be reached, or apply and check again.")
        if isinstance(cached := hub.try_to_load_from_cache(name, _CONFIG, revision=model.revision), str):
            return str(Path(cached).parent)
        return Unusable(str(error), "Set HTTPS_PROXY, or HF_ENDPOINT to a mirror, or give a folder.")
