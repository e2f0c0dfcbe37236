"""`berth ui` in a process of its own, and a real Chromium that looks at it."""

import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.common.by import By

from berth.sandbox.process import Process
from tests.support.waiting import wait_for

MISSING = "chromium and chromedriver are not both on PATH; on Debian, install chromium and chromium-driver"
_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
)


def has_chromium():
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


@contextmanager
def served(*arguments):
    """The address that `berth ui` prints."""
    with tempfile.TemporaryDirectory() as folder:
        process = Process("ui", Path(folder))
        process.start([sys.executable, "-m", "berth", "ui", "--port", "0", *arguments])
        try:
            process.wait_until(lambda: "Open that address" in process.output())
            yield next(line for line in process.output().splitlines() if line.startswith("http://"))
            assert "Traceback" not in process.output(), process.output()
        finally:
            process.stop()


@contextmanager
def chromium():
    if not has_chromium():
        raise SystemExit(MISSING)
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    # Chromium won't start as root with its own sandbox.
    for flag in (*_FLAGS, *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        page = Page(driver)
        page.resize(1440, 900)
        yield page


class Page:
    def __init__(self, driver):
        self.driver = driver
        self.run = driver.execute_script

    def open(self, address):
        self.driver.get("about:blank")
        self.driver.get(address)

    def go(self, view):
        """Such as `cluster?group=zone`. It returns once the page has seen the new address."""
        self.driver.execute_async_script(
            "if (location.hash === arguments[0]) return arguments[1]();"
            "addEventListener('hashchange', () => arguments[1](), {once: true});"
            "location.hash = arguments[0]",
            f"#/{view}",
        )

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        self.wait(lambda: self.run("return document.documentElement.dataset.theme") == scheme, scheme)

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map(e => e.innerText)", selector)

    def find(self, selector):
        return self.wait(lambda: self.driver.find_elements(By.CSS_SELECTOR, selector), selector)[0]

    def click(self, selector, text=""):
        """In one step, since a live view may be drawn again at any moment."""
        script = (
            "const found = [...document.querySelectorAll(arguments[0])]"
            ".find(e => e.innerText.includes(arguments[1]));"
            "found?.click(); return Boolean(found)"
        )
        self.wait(lambda: self.run(script, selector, text), f"{selector} with {text!r}")

    def press(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def paste(self, selector, text):
        script = "const [e, t] = arguments; e.value = t; e.dispatchEvent(new Event('input', {bubbles: true}))"
        self.run(script, self.find(selector), text)

    def shows(self, text, selector="main"):
        """The text of the first such element that has these words."""
        return self.wait(
            lambda: next((each for each in self.texts(selector) if text in each), None), repr(text)
        )

    def wait(self, predicate, what):
        return wait_for(predicate, what, explain=lambda: "\n".join([*self.texts("body"), *self.errors()]))

    def errors(self):
        """Those of scripts and of the content policy since the last call. A refused request is none."""
        return [each["message"] for each in self.driver.get_log("browser") if each["source"] != "network"]
