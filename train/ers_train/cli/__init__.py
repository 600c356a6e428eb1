"""The `ers` command. Each command imports its dependencies lazily, to keep `--help` fast."""

import io
import signal
import sys
from typing import Annotated

import typer

from ers_train.cli import benchmarking, evaluation, listing, playing, training
from ers_train.gc_tuning import raise_gc_threshold

_ERROR_EXIT_CODE = 2

app = typer.Typer(
    help="Train, compare, watch and play Egyptian Rat Screw agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"ers-env {version('ers-env')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Global options, which precede the command name."""


app.command("train")(training.train_policy)
app.command("eval")(evaluation.evaluate_policy)
app.command("explain")(evaluation.explain_policy)
app.command("tournament")(evaluation.run_tournament)
app.command("benchmark")(benchmarking.run_benchmark)
app.command("compare")(benchmarking.compare_results)
app.command("exploit")(training.train_best_responses)
app.command("report")(evaluation.report_results)
app.command("watch")(playing.watch_game)
app.command("play")(playing.play_game)
app.command("list")(listing.list_names)
app.command("config")(listing.print_config)


def _reject_foreign_flags(arguments: list[str]) -> None:
    """CleanRL's settings are flags, such as `--total-timesteps`; here they are given by `--set`."""
    if arguments[:1] != ["train"]:
        return
    from ers_env.errors import InputError
    from ers_env.foreign_names import find_equivalent_setting

    for flag in (argument.partition("=")[0] for argument in arguments):
        if flag.startswith("--") and (setting := find_equivalent_setting(flag)):
            raise InputError(f"unknown option {flag}; use --set with the setting {setting}")


def main() -> None:
    raise_gc_threshold()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As stderr does, for any code page.
    # Slurm and Docker stop a job with SIGTERM, so treat it as Ctrl-C.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _reject_foreign_flags(sys.argv[1:])
        app(prog_name="ers")
    except Exception as error:
        from ers_env.errors import ErsError

        if not isinstance(error, ErsError | OSError):
            raise
        file = getattr(error, "filename", None)
        cause = f"{file}: {error.strerror}" if file and isinstance(error, OSError) else error
        print(f"error: {cause}", file=sys.stderr)
        sys.exit(_ERROR_EXIT_CODE)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
