"""A network's spec, from a command's options or from the manifest that they name."""

import os
from pathlib import Path

import typer

from din.cli.serve_adapters import parse_adapter
from din.errors import DinError
from din.spec.cascade import KEY_VARIABLE
from din.spec.learning import LearningSettings
from din.spec.manifest import load_network, parse_cascade, parse_spec
from din.spec.quantity import parse_memory
from din.spec.resources import NetworkSpec

# The options that are fields of the spec as they stand, and those that are put into one.
PLAIN = ("stages", "tensor_parallel", "dtype", "quantization", "device", "memory", "transport", "speculation")
COMPOSED = ("replicas", "prefill_replicas", "revision", "health", "draft", "adapter")


def network_from(context: typer.Context) -> tuple[NetworkSpec, str | None]:
    """The spec, and the manifest's name for the network. A command need not have all of the options."""
    options = context.params
    model, file, revision = options["model"], options["file"], options["revision"]
    if (model is None) == (file is None):
        raise DinError("give either a MODEL or a manifest with -f")
    if file:
        for option in (each for each in context.command.params if each.name in (*PLAIN, *COMPOSED)):
            if (source := context.get_parameter_source(str(option.name))) and source.name == "COMMANDLINE":
                raise DinError(f"{option.opts[0]} cannot be used with -f: set it in {file}")
        network = load_network(Path(file))
        return network.spec, network.metadata.name

    if revision and Path(model).is_dir():
        raise DinError(f"{model} is a folder, and only a model on the Hub has revisions")
    if options["memory"]:
        parse_memory(options["memory"])  # says how to write one
    fields = {name: options[name] for name in PLAIN if name in options}
    fields["model"] = {"id": model, "revision": revision} if revision else {"path": model}
    fields["health"] = {"profile": options.get("health", "default")}
    if (draft := options.get("draft")) is not None:
        fields["draft"] = {"model": {"path": draft}}
    fields["adapters"] = [parse_adapter(text) for text in options.get("adapter") or ()]
    if options["prefill_replicas"]:
        fields["prefill"] = {"replicas": options["prefill_replicas"]}
    return parse_spec(fields | _replicas(options["replicas"], options["stages"])), None


def with_cascade(
    spec: NetworkSpec, url: str | None, model: str | None, threshold: float | None
) -> NetworkSpec:
    """These options go with a manifest too, since a network that it names has no address here."""
    fields = spec.cascade.to_json() if spec.cascade else {}
    if not (url or fields):
        if model or threshold is not None:
            raise DinError("--cascade-model and --cascade-threshold need --cascade")
        return spec
    if (network := fields.pop("network", None)) and not url:
        raise DinError(f"spec.cascade names the network {network}: outside a cluster, give --cascade URL")
    if "keySecret" in fields and not os.environ.get(KEY_VARIABLE):
        raise DinError(f"spec.cascade has a keySecret: outside a cluster, give the key in {KEY_VARIABLE}")
    given = {"url": url, "model": model, "threshold": threshold}
    fields |= {name: value for name, value in given.items() if value is not None}
    return spec.model_copy(update={"cascade": parse_cascade(fields)})


def with_learning(spec: NetworkSpec, is_wanted: bool) -> NetworkSpec:
    if not is_wanted or spec.learning:
        return spec
    if not (spec.cascade or spec.draft):
        raise DinError("--learn needs --cascade or --draft")
    return spec.model_copy(update={"learning": LearningSettings()})


def _replicas(text: str, stages: int | None) -> dict[str, object]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) for part in parts):
        raise DinError(f"--replicas takes a number from 1, or one for each stage such as 1,2, not {text!r}")
    if len(parts) == 1:
        return {"replicas": int(parts[0])}
    if stages not in (None, len(parts)):
        raise DinError(f"--replicas has {len(parts)} numbers, but there are {stages} stages")
    by_stage = [{"stage": stage, "replicas": int(part)} for stage, part in enumerate(parts)]
    return {"stages": len(parts), "stage_replicas": by_stage}
