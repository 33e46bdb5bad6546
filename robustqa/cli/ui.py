"""The `ui` command."""

import sys
from contextlib import suppress
from typing import Annotated

from typer import Option

from robustqa.cli.options import Home, Json
from robustqa.cli.output import print_json, print_line
from robustqa.errors import UserError


def ui(
    port: Annotated[
        int | None, Option(help="The port on 127.0.0.1.", show_default="5000, or any free port")
    ] = None,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
    home: Home = None,
    json: Json = False,
) -> None:
    """Serve the MLflow UI for the stored runs, on localhost only."""
    from robustqa.signals import raise_on_interrupt
    from robustqa.tracking.server import serve_ui

    with raise_on_interrupt(), serve_ui(port=port, browser=browser, home=home) as (info, server):
        if json:
            print_json(info)
        else:
            print_line(f"MLflow is at {info['url']}" + " (Ctrl-C stops it)" * bool(server))
        if sys.__stdout__:
            sys.__stdout__.flush()
        with suppress(KeyboardInterrupt):
            if server and server.wait() > 0:
                raise UserError("MLflow stopped with an error. Start `robustqa ui` again.")
