"""PEFT's adapter_config.json, as far as it is plain LoRA. Whatever else it asks for is refused."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from din.errors import DinError
from din.execution.adapters.patterns import first_matches
from din.transport.peft import CONFIG_FILE, MAX_RANK

MAX_CONFIG_BYTES = 2**20
# They describe the adapter or its training, or count only beside a setting that is refused.
WITHOUT_EFFECT = {
    *("auto_mapping", "base_model_name_or_path", "inference_mode", "peft_version", "revision"),
    *("ensure_weight_tying", "fan_in_fan_out", "lora_dropout", "megatron_core", "qalora_group_size"),
    *("astra_config", "corda_config", "eva_config", "loftq_config", "lora_ga_config", "runtime_config"),
}
# Other initialisations, such as PiSSA's, change the model's own weights.
CHOICES: dict[str, tuple[Any, ...]] = {
    "peft_type": ("LORA",),
    "task_type": ("CAUSAL_LM", None),
    "bias": ("none",),
    "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal", "nora", "mica"),
}

Rank = Annotated[int, Field(ge=1, le=MAX_RANK)]


class LoraConfig(BaseModel):
    r: Rank = 8
    lora_alpha: FiniteFloat = 8
    use_rslora: bool | None = False
    rank_pattern: dict[str, Rank] | None = None
    alpha_pattern: dict[str, FiniteFloat] | None = None
    target_modules: list[str] | str | None = None
    exclude_modules: list[str] | str | None = None
    layers_to_transform: list[int] | int | None = None
    layers_pattern: list[str] | str | None = None

    def ranks(self, paths: list[str]) -> dict[str, int]:
        return _by_pattern("rank_pattern", self.rank_pattern or {}, paths, self.r)

    def scales(self, ranks: Mapping[str, int]) -> dict[str, float]:
        alphas = _by_pattern("alpha_pattern", self.alpha_pattern or {}, list(ranks), self.lora_alpha)
        return {
            path: alphas[path] / (math.sqrt(rank) if self.use_rslora else rank)
            for path, rank in ranks.items()
        }

    def choose(self, layers: Mapping[str, int]) -> set[str]:
        """The projections that PEFT would adapt, given each one's layer."""
        named, wanted, paths = self.target_modules or [], self.layers_to_transform, list(layers)
        is_all = isinstance(named, str) and named.lower() == "all-linear"
        chosen = set(paths) if is_all else _named("target_modules", named, paths)
        if isinstance(named, list) and wanted is not None and wanted != []:
            stacks = [rf"(?:^|.*?\.){each}\.\d+\." for each in _listed(self.layers_pattern or "[^.]*")]
            found = first_matches("layers_pattern", stacks, paths)
            chosen &= {*named, *(path for path in found if layers[path] in _listed(wanted))}
        return chosen - _named("exclude_modules", self.exclude_modules or [], paths)


def read_config(folder: Path) -> LoraConfig:
    path = folder / CONFIG_FILE
    if not path.is_file():
        raise DinError(f"there is no {CONFIG_FILE} in {folder}")
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise DinError(f"{CONFIG_FILE} has more than {MAX_CONFIG_BYTES:,} bytes")
    try:
        settings = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DinError(f"{CONFIG_FILE} is not JSON: {error}") from None
    if not isinstance(settings, dict):
        raise DinError(f"{CONFIG_FILE} is not a JSON object")
    for key, value in ({"peft_type": None} | settings).items():
        _check_setting(key, value)
    try:
        return LoraConfig.model_validate(settings)
    except ValidationError as error:
        fault = error.errors()[0]
        raise DinError(f"{CONFIG_FILE}: {fault['loc'][0]}: {fault['msg']}") from None


def _check_setting(key: str, value: Any) -> None:
    """A feature that PEFT gains is off by default, so one that is unknown and off does no harm."""
    if key in CHOICES:
        if value not in CHOICES[key]:
            found, choices = json.dumps(value), ", ".join(map(json.dumps, CHOICES[key]))
            raise DinError(f"{CONFIG_FILE}: {key} {found:.80} is not supported; it may be {choices}")
    elif value and key not in WITHOUT_EFFECT and key not in LoraConfig.model_fields:
        raise DinError(f"{CONFIG_FILE} sets {key!r:.80}, which is not supported; only plain LoRA is")


def _listed[T](value: list[T] | T) -> list[T]:
    return value if isinstance(value, list) else [value]


def _named(setting: str, names: list[str] | str, paths: list[str]) -> set[str]:
    if isinstance(names, str):
        return set(first_matches(setting, [names], paths, "fullmatch"))
    endings = {f".{name}" for name in names}
    return {path for path in paths if any(map(f".{path}".endswith, endings))}


def _by_pattern[T](setting: str, values: Mapping[str, T], paths: list[str], default: T) -> dict[str, T]:
    keys = list(values)
    found = first_matches(setting, [rf"(.*\.)?({key})$" for key in keys], paths)
    return {path: values[keys[found[path]]] if path in found else default for path in paths}
