"""A course's folder. A checkpoint has a file for each layer, so it suits any split. Every method blocks."""

import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from din.scheduling.tuning.course import Course
from din.state.durable import discard, discard_drafts, new_draft, put_in_place
from din.state.versioned import Versioned
from din.transport.din_pb2 import Part
from din.transport.peft import CONFIG_FILE, WEIGHTS_FILE, path_of
from din.transport.steps import parts_of

PREFIX = "checkpoint-"
RECORD = "course.json"
ADAPTER = "adapter"
LENGTH_BYTES = 8  # with which a safetensors file begins

log = logging.getLogger(__name__)


class _Record(Versioned, frozen=True):
    course: dict[str, Any]  # its identity
    updates: int


class Checkpoints:
    def __init__(self, folder: Path, course: Course) -> None:
        self._folder, self._course = folder, course
        self.updates = 0  # in the latest
        folder.mkdir(parents=True, exist_ok=True)
        for path in folder.glob(f"{PREFIX}*/{RECORD}"):
            if (record := _Record.read(path)).course == course.identity:
                self.updates = max(self.updates, record.updates)
            else:
                log.warning("%s is dropped: it is of another model, recipe or data", path.parent)
        self._tidy()

    def pieces(self, layer: int) -> list[Part]:
        return parts_of(layer, _layer_file(self._latest, layer).read_bytes())

    def draft(self) -> Path:
        self._tidy()
        return new_draft(self._folder)

    def add(self, draft: Path, part: Part) -> None:
        with _layer_file(draft, part.layer).open("ab") as file:
            file.write(part.piece)

    def commit(self, draft: Path, updates: int) -> None:
        (draft / RECORD).write_text(_Record(course=self._course.identity, updates=updates).model_dump_json())
        put_in_place(draft, self._folder / f"{PREFIX}{updates}")
        self.updates = updates
        self._tidy()

    def export(self, model: str) -> Path:
        """The latest checkpoint's weights, as PEFT saves them."""
        draft, header, size = self.draft(), {}, 0
        for name, entry, data in self._weights():
            header[name] = entry | {"data_offsets": [size, size := size + len(data)]}
        encoded = json.dumps({"__metadata__": {"format": "pt"}} | header).encode()
        encoded += b" " * (-len(encoded) % LENGTH_BYTES)
        with (draft / WEIGHTS_FILE).open("wb") as file:
            file.write(len(encoded).to_bytes(LENGTH_BYTES, "little") + encoded)
            file.writelines(data for _, _, data in self._weights())
        modules = sorted({str(path_of(name)).rpartition(".")[2] for name in header})
        config = {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": model,
            "r": self._course.recipe.rank,
            "lora_alpha": self._course.recipe.alpha,
            "target_modules": modules,
            "fan_in_fan_out": "c_attn" in modules,  # GPT-2's weights are transposed
            "inference_mode": True,
        }
        (draft / CONFIG_FILE).write_text(json.dumps(config, indent=2))
        discard(adapter := self._folder / ADAPTER)
        put_in_place(draft, adapter)
        return adapter

    @property
    def _latest(self) -> Path:
        return self._folder / f"{PREFIX}{self.updates}"

    def _weights(self) -> Iterator[tuple[str, dict[str, Any], memoryview]]:
        for path in sorted(self._latest.glob("*.safetensors")):
            data = memoryview(path.read_bytes())
            body = LENGTH_BYTES + int.from_bytes(data[:LENGTH_BYTES], "little")
            for name, entry in json.loads(bytes(data[LENGTH_BYTES:body])).items():
                if path == _layer_file(self._latest, _layer_of(name)):
                    yield name, entry, data[body:][slice(*entry["data_offsets"])]

    def _tidy(self) -> None:
        discard_drafts(self._folder)
        for path in set(self._folder.glob(f"{PREFIX}*")) - {self._latest}:
            discard(path)


def _layer_of(tensor: str) -> int:
    """-1 for the optimizer's."""
    return int(found[1]) if (found := re.search(r"\.(\d+)\.", f".{path_of(tensor)}")) else -1


def _layer_file(folder: Path, layer: int) -> Path:
    return folder / f"layer-{layer}.safetensors"
