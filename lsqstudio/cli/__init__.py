"""The `lsqstudio` command: dispatch to subcommands, and conversion of errors to exit statuses."""

import sys
from importlib import import_module

import click

from lsqstudio.cli.progress import show_progress
from lsqstudio.cli.streams import configure_streams, convert_os_error
from lsqstudio.errors import FitError

EXIT_FAILURE = 1
EXIT_INTERNAL_ERROR = 70
"""EX_SOFTWARE in sysexits.h."""
EXIT_INTERRUPTED = 130
"""128 + SIGINT, as shells report it."""

_MODULES_BY_COMMAND = {
    **dict.fromkeys(("window", "lessons", "handout"), "window"),
    **dict.fromkeys(("fit", "diagnose", "compare", "suggest", "predict"), "fit"),
    "batch": "batch",
    "digitize": "digitize",
    "table": "table",
}


class _LazyCommandGroup(click.Group):
    """Imports only the command that runs, for a fast start. The default command is `window`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULES_BY_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _MODULES_BY_COMMAND.get(cmd_name)
        return getattr(import_module(f"{__name__}.{module}"), cmd_name) if module else None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_explicit = args and args[0] in {
            *_MODULES_BY_COMMAND,
            *ctx.help_option_names,
            "--version",
        }
        return super().parse_args(ctx, args if is_explicit else ["window", *args])


@click.group(
    "lsqstudio",
    cls=_LazyCommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    subcommand_metavar="[FILE] | COMMAND [ARGS]...",
)
@click.version_option(package_name="lsqstudio")
@click.pass_context
def command_group(context: click.Context) -> None:
    """Live curve fitting. With no command, open the window on FILE or on an empty canvas."""
    if context.invoked_subcommand != "window":
        context.with_resource(show_progress())


def main(args: list[str] | None = None) -> int:
    """Run a command and return its exit status. A failure prints one line to standard error."""
    configure_streams()
    try:
        return command_group.main(args, "lsqstudio", standalone_mode=False) or 0
    except click.ClickException as error:
        message, status = error.format_message(), error.exit_code
    except click.Abort:
        message, status = "Interrupted.", EXIT_INTERRUPTED
    except FitError as error:
        message, status = str(error), EXIT_FAILURE
    except OSError as error:
        message, status = str(convert_os_error(error)), EXIT_FAILURE
    except MemoryError:
        message, status = "There is not enough memory for this fit.", EXIT_FAILURE
    except Exception as error:
        message = f"Unexpected {type(error).__name__}, which is a bug: {error}"
        status = EXIT_INTERNAL_ERROR
    print_error(message)
    return status


def print_error(message: str) -> None:
    click.echo(f"lsqstudio: {message}", file=sys.stderr)
