"""Chromium for the browser tests. Importing this module skips the importer where Playwright is not installed."""

from contextlib import contextmanager

import pytest

from tests.support import require_program

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=60_000)


@contextmanager
def launch_chromium(*arguments):
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=require_program("chromium"), args=arguments)


@contextmanager
def open_tab(browser):
    """Yields a page in a new context, and fails on any uncaught JavaScript error."""
    with browser.new_context() as context:
        context.set_default_timeout(60_000)
        tab, errors = context.new_page(), []
        tab.on("pageerror", lambda error: errors.append(error))
        yield tab
    assert not errors
