"""Tests that an unknown `api_family` raises an error instead of selecting the ES 2.0 tolerances."""

from dataclasses import replace

import msgspec
import pytest
from fake_backend import FakeBackend, run_on_fake_backend

from blendcheck.common.errors import InputError
from blendcheck.references.default_capabilities import get_default_capabilities
from blendcheck.reports.store.journal import JOURNAL_FILE_NAME, Journal, start_journal


def test_capabilities_reject_unknown_api_family():
    with pytest.raises(ValueError, match="api_family must be one of gl, es, webgl; got 'vulkan'"):
        replace(get_default_capabilities("gl"), api_family="vulkan")


def test_journal_rejects_unknown_api_family(tmp_path):
    run_on_fake_backend(FakeBackend(), tmp_path, "control.rgba8")
    header = Journal(tmp_path).header
    driver_record = msgspec.structs.replace(header.driver, api_family="vulkan")
    start_journal(tmp_path / JOURNAL_FILE_NAME, msgspec.structs.replace(header, driver=driver_record))
    with pytest.raises(InputError, match="vulkan"):
        Journal(tmp_path)
