"""Chromium and Firefox through Selenium, with the drivers on PATH. Neither is let onto the network."""

import shutil
import time

import pytest

BROWSERS = ("chromium", "firefox")
_CHROMIUM_FLAGS = "--headless --no-sandbox --disable-gpu --disable-dev-shm-usage --disable-background-networking"
_LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
_WATCH = b"""<script>
    troubles = [];
    onerror = (message) => troubles.push(message);
    onunhandledrejection = (event) => troubles.push(`${event.reason}`);
    document.onsecuritypolicyviolation = (event) => troubles.push(event.blockedURI);
</script>"""


def start(name):
    webdriver = pytest.importorskip("selenium.webdriver")
    programs = {"chromium": ["chromium"], "firefox": ["firefox-esr", "firefox"]}[name]
    program = next(filter(None, map(shutil.which, programs)), None)
    driver = shutil.which(driver_name := {"chromium": "chromedriver", "firefox": "geckodriver"}[name])
    if not (program and driver):
        pytest.skip(f"{name} and {driver_name} must both be on PATH")
    if name == "chromium":
        options = webdriver.ChromeOptions()
        options.binary_location = program
        for flag in [*_CHROMIUM_FLAGS.split(), "--disable-component-update", _LOOPBACK_ONLY]:
            options.add_argument(flag)
        return webdriver.Chrome(options, webdriver.ChromeService(driver))
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("--headless")
    options.set_preference("network.dns.disabled", True)
    return webdriver.Firefox(options, webdriver.FirefoxService(driver))


class Page:
    """A report in a frame, which can be narrower than a window and have its own theme. `troubles` lists its errors."""

    def __init__(self, driver, path, width=1280, theme="light"):
        self.driver = driver
        page = path.read_bytes().replace(b"<title>", _WATCH + b"<title>", 1)
        path.with_name("watched.html").write_bytes(page)
        frame = path.absolute().with_name("frame.html")
        style = f"width: {width}px; height: 700px; border: 0; color-scheme: {theme}"
        frame.write_text(f'<body style="margin: 0"><iframe src="watched.html" style="{style}"></iframe>')
        driver.set_window_size(1320, 900)
        driver.get(frame.as_uri())
        driver.switch_to.frame(0)

    @classmethod
    def at(cls, driver, address):
        """A served page, in the window itself, since it refuses frames."""
        page = cls.__new__(cls)
        page.driver = driver
        driver.set_window_size(1320, 1000)
        driver.get(address)
        return page

    def press(self, *keys):
        """Types texts, and keys by their names, such as ENTER."""
        from selenium.webdriver import ActionChains, Keys

        ActionChains(self.driver).send_keys(*(getattr(Keys, key, key) for key in keys)).perform()

    def run(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def one(self, selector):
        return self.driver.find_element("css selector", selector)

    def text(self, selector):
        return " ".join(self.texts(selector)[0].split())

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((element) => element.textContent)"
        return self.driver.execute_script(script, selector)

    def click(self, selector, containing=""):
        texts = self.texts(selector)
        self.all(selector)[next(number for number, text in enumerate(texts) if containing in text)].click()

    def wait(self, condition):
        deadline = time.monotonic() + 60
        while not self.run(condition):
            assert time.monotonic() < deadline, condition
            time.sleep(0.05)
