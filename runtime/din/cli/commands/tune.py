"""The options of `din tune`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from din.cli.reach.target import Kubeconfig, KubeContext, Namespace, Target, Url
from din.errors import DinError


def tune(
    data: Annotated[Path | None, Argument(help='A JSONL file with {"messages": [...]} on each line.')] = None,
    name: Annotated[str | None, Option(help="The `model` that requests will call the adapter by.")] = None,
    url: Url = None,
    epochs: Annotated[int | None, Option(help="Passes over the file.")] = None,
    batch_size: Annotated[int | None, Option(help="Examples for each step.")] = None,
    learning_rate: Annotated[float | None, Option(help="At its peak.")] = None,
    rank: Annotated[int | None, Option(help="The rank of the LoRA matrices.")] = None,
    seed: Annotated[int | None, Option(help="By default a random one.")] = None,
    validation: Annotated[Path | None, Option(help="Examples to score the adapter on, not to learn.")] = None,
    output: Annotated[Path | None, Option(help="A new folder to save the adapter in, for PEFT.")] = None,
    follow: Annotated[str | None, Option(metavar="JOB", help="Show a job that was started earlier.")] = None,
    cancel: Annotated[str | None, Option(metavar="JOB", help="Stop a job.")] = None,
    network: Annotated[str | None, Option(help="An InferenceNetwork, reached through kubectl.")] = None,
    namespace: Namespace = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Train a LoRA adapter on a running network. It is then served there. This needs an admin key."""
    settings = {"n_epochs": epochs, "batch_size": batch_size, "learning_rate": learning_rate, "rank": rank}
    if job := follow or cancel:
        if any(each is not None for each in (data, name, seed, validation, *settings.values())):
            raise DinError("--follow and --cancel take no file and no settings, since the job has its own")
        if cancel and (follow or output):
            raise DinError("--cancel goes with neither --follow nor --output")
    elif not (data and name):
        raise DinError("give a file and a name, as in: din tune DATA.jsonl --name NAME")
    from din.cli.reach.finding import reach
    from din.cli.tune.run import Tuning, check_output, read_file

    target = Target(network, url, namespace, context, kubeconfig)
    paths = {"training_file": data, "validation_file": validation}
    files = {param: read_file(path) for param, path in paths.items() if path}
    check_output(output)
    with closing(reach(target)) as connection, Tuning(connection, target, job, output) as tuning:
        if cancel:
            tuning.cancel()
            return
        if not follow:
            tuning.start({"suffix": name, "seed": seed, "hyperparameters": settings}, files)
        tuning.follow()
