"""Real Chromium. Under `make test-browser`, a missing browser is a failure and not a skip."""

import os
import shutil

import pytest

from support.panel_server import wait_until

CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
CHROMIUM_FLAGS = [
    *("--headless=new", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run", "--no-proxy-server"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
if os.geteuid() == 0:
    CHROMIUM_FLAGS.append("--no-sandbox")  # Chromium does not start as root otherwise
COUNT_PIXELS_JS = """
const canvas = document.getElementById(arguments[0]);
const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer);
return pixels.filter((pixel) => pixel === arguments[1]).length;
"""


class Page:
    def __init__(self, driver):
        self.driver = driver
        self.run_script = driver.execute_script

    def open_url(self, url, width_px=1280, height_px=900):
        self.set_viewport(width_px, height_px)
        self.driver.get("about:blank")  # the previous page would go on logging failed requests
        self.driver.get_log("browser")
        self.driver.get(url)

    def set_viewport(self, width_px, height_px):
        size = {"width": width_px, "height": height_px, "deviceScaleFactor": 1, "mobile": width_px < 500}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def read_texts(self, selector):
        return self.run_script("return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)

    def get_box(self, selector):
        return self.run_script("return document.querySelector(arguments[0]).getBoundingClientRect()", selector)

    def count_pixels(self, canvas_id, css_colour):
        pixel = int.from_bytes(bytes.fromhex(css_colour[1:] + "ff"), "little")
        return self.run_script(COUNT_PIXELS_JS, canvas_id, pixel)

    def replace_text(self, selector, text):
        self[selector].send_keys("\ue009a\ue000", text)  # Ctrl+A, then release Ctrl

    def wait_for_offline_timeout(self):
        """Advance the page's clock past its timeout, and wait for its next check of the connection."""
        self.run_script("const now = performance.now.bind(performance); performance.now = () => now() + 60000")
        self.driver.execute_async_script("setTimeout(arguments[0], 600)")

    def __getitem__(self, selector):
        return self.driver.find_element("css selector", selector)

    def wait_for_text(self, selector, text):
        wait_until(lambda: text in self[selector].text)

    def click_when_enabled(self, selector):
        wait_until(self[selector].is_enabled)
        self.run_script("arguments[0].scrollIntoView({block: 'center'})", self[selector])
        self[selector].click()

    def fits_phone_width(self):
        return self.run_script("return document.documentElement.scrollWidth <= screen.width && innerWidth <= 390")

    def read_console_errors(self):
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["level"] == "SEVERE"]


@pytest.fixture(scope="session")
def page():
    if not os.environ.get("EDGE_BROWSER_TESTS"):
        pytest.skip("they need Chromium and its driver: run `make test-browser`")
    from selenium import webdriver

    assert CHROMIUM and DRIVER, "Install chromium and chromium-driver."
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield Page(driver)
