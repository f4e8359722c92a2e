"""Registers --blendcheck. Every pytest run loads this module, so other imports are deferred until the option is set."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--blendcheck",
        metavar="ARGUMENTS",
        help="add blending conformance cases, selected with the arguments of `blendcheck run`: "
        '--blendcheck="--profile quick --api gles3"',
    )


def pytest_configure(config: pytest.Config) -> None:
    if (arguments := config.getoption("blendcheck")) is not None:
        from blendcheck.conformance.pytest_plugin.items import BlendcheckPlugin

        config.pluginmanager.register(BlendcheckPlugin(arguments, config))
