"""Headless Chromium and Firefox from the PATH, with their background networking disabled."""

import shutil
import socket
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

DESKTOP_WIDTH, PHONE_WIDTH = 1280, 375
TIMEOUT_MILLISECONDS = 60_000

_CHROMIUM_ARGUMENTS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
# Firefox has no single switch, so all its non-loopback requests go to a proxy that refuses connections.
_FIREFOX_PREFERENCES = {
    "network.proxy.type": 1,
    "network.proxy.http": "127.0.0.1",
    "network.proxy.ssl": "127.0.0.1",
    "network.proxy.allow_bypass": False,
    "network.proxy.failover_direct": False,
    "network.dns.disablePrefetch": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}


def _find_executable(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"requires {names[0]} on the PATH")


@contextmanager
def launch_chromium():
    """Yield a Playwright browser, or skip the test if Chromium is not installed."""
    executable_path = _find_executable("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable_path, args=_CHROMIUM_ARGUMENTS) as browser,
    ):
        yield browser


@contextmanager
def launch_firefox():
    """Yield a Selenium driver, or skip the test. Playwright sends a BiDi command that Firefox ESR does not have."""
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.binary_location = _find_executable("firefox-esr", "firefox")
    options.add_argument("-headless")
    service = webdriver.FirefoxService(executable_path=_find_executable("geckodriver"))  # so none is downloaded
    with socket.socket() as proxy_socket:
        proxy_socket.bind(("127.0.0.1", 0))
        ports = dict.fromkeys(("network.proxy.http_port", "network.proxy.ssl_port"), proxy_socket.getsockname()[1])
        for name, value in (_FIREFOX_PREFERENCES | ports).items():
            options.set_preference(name, value)
        with webdriver.Firefox(options, service) as driver:
            driver.set_window_size(DESKTOP_WIDTH, 900)
            yield driver


@contextmanager
def open_page(browser, url, width=DESKTOP_WIDTH, expected_errors=()):
    """Yield the loaded page. On exit, assert no script error, alert, external request or horizontal overflow.

    Confirmations are accepted. An error is ignored if it contains one of `expected_errors`.
    """
    errors = []
    allowed_url_prefixes = (
        ("file:", "data:", "blob:") if url.startswith("file:") else ("http://127.0.0.1:", "data:", "blob:")
    )
    with browser.new_context(viewport={"width": width, "height": 900}) as context:
        context.set_default_timeout(TIMEOUT_MILLISECONDS)
        page = context.new_page()
        page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("dialog", lambda dialog: (dialog.type == "alert" and errors.append(dialog.message), dialog.accept()))
        page.on("request", lambda request: request.url.startswith(allowed_url_prefixes) or errors.append(request.url))
        page.goto(url)
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert [error for error in errors if not any(text in error for text in expected_errors)] == []


def download_file(page, button_selector, path):
    """Click a button, save the file that it downloads to `path`, and return `path`."""
    with page.expect_download() as download:
        page.click(button_selector)
    download.value.save_as(path)
    return path
