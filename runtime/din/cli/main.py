"""The `din` program."""

import gc

import typer

from din.cli.commands import bench, client, planning, processes, serving
from din.cli.commands.doctor import doctor
from din.cli.commands.tune import tune
from din.cli.process import fail
from din.errors import DinError

app = typer.Typer(
    help="Serve one language model from several machines.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    serving.serve, serving.join, serving.gateway, client.status, client.chat, tune, doctor,
    planning.plan, planning.measure, processes.scheduler, processes.executor,
):  # fmt: skip
    app.command()(command)
app.command(hidden=True)(processes.draft)
app.add_typer(bench.app, name="bench")


@app.command(hidden=True)
def forker() -> None:
    """For `din serve` and `din join`."""
    from din.cli.forker import serve_forks

    app(serve_forks(), prog_name="din")


def main() -> None:
    gc.freeze()  # or the collections at exit go through all that was imported, a quarter of --help's time
    try:
        app(prog_name="din")
    except DinError as error:
        fail(str(error))
