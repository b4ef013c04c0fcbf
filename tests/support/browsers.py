"""Launch headless browsers that are restricted to local files and 127.0.0.1."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from functools import partial

import pytest
from playwright.sync_api import expect, sync_playwright
from websockets.sync.client import connect

from tests.support.commands import environment, wait_until

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
FIREFOX_PATH = shutil.which("firefox-esr") or shutil.which("firefox")
_OFFLINE_CHROMIUM_ARGS = [
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]
_OFFLINE_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
}

expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    if not CHROMIUM_PATH:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=_OFFLINE_CHROMIUM_ARGS)


@contextmanager
def open_monitored_tab(browser, allowed_prefixes, **options):
    """Open a tab. On exit, assert that it logged no error and requested only `allowed_prefixes`.

    `browser` may be a browser context if `options` is empty.
    """
    tab = browser.new_page(**options)
    tab.requests, errors = [], []
    tab.on("request", lambda request: tab.requests.append(request.url))
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("console", lambda message: errors.append(message.text))
    yield tab
    tab.close()
    assert [error for error in errors if "Failed to load resource" not in str(error)] == []
    assert [url for url in tab.requests if not url.startswith(allowed_prefixes)] == []


class FirefoxTab:
    """A WebDriver BiDi client, because Playwright supports only its own build of Firefox."""

    def __init__(self, socket):
        self._socket = socket
        self._send_command("session.new", capabilities={})
        self._context = self._send_command("browsingContext.create", type="tab")["context"]
        self._send_tab_command = partial(self._send_command, context=self._context)

    def _send_command(self, method, **params):
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        response = json.loads(self._socket.recv(timeout=90))
        assert response["type"] == "success", response
        return response["result"]

    def open_url(self, url):
        self._send_tab_command("browsingContext.navigate", url=url, wait="complete")

    def reload_page(self):
        self._send_tab_command("browsingContext.reload", wait="complete")

    def go_back(self):
        self._send_tab_command("browsingContext.traverseHistory", delta=-1)

    def _evaluate_script(self, expression):
        target = {"context": self._context}
        response = self._send_command(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert response["type"] == "success", response
        return response["result"]

    def evaluate_json(self, expression):
        return json.loads(
            self._evaluate_script(f"(async () => JSON.stringify(await ({expression})))()")["value"]
        )

    def wait_for_texts(self, selector, expected_texts):
        expression = f"[...document.querySelectorAll({selector!r})].map(node => node.textContent)"
        wait_until(lambda: self.evaluate_json(expression) == expected_texts, 30)

    def click_element(self, selector):
        query = f"document.querySelector({selector!r})"
        element = self._evaluate_script(f"{query}.scrollIntoView({{block: 'center'}}), {query}")
        origin = {"type": "element", "element": {"sharedId": element["sharedId"]}}
        actions = [{"type": name, "button": 0} for name in ("pointerDown", "pointerUp")]
        self._perform_actions(
            "pointer", [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *actions]
        )

    def send_keys(self, text):
        actions = [{"type": name, "value": key} for key in text for name in ("keyDown", "keyUp")]
        self._perform_actions("key", actions)

    def capture_screenshot(self, selector):
        element = {
            "sharedId": self._evaluate_script(f"document.querySelector({selector!r})")["sharedId"]
        }
        clip = {"type": "element", "element": element}
        return self._send_tab_command("browsingContext.captureScreenshot", clip=clip)["data"]

    def _perform_actions(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self._send_tab_command("input.performActions", actions=[source])


@contextmanager
def launch_firefox(profile_directory, **preferences):
    if not FIREFOX_PATH:
        pytest.skip("Firefox is not installed")
    (profile_directory / "user.js").write_text(
        "".join(
            f"user_pref({json.dumps(name)}, {json.dumps(value)});\n"
            for name, value in (_OFFLINE_FIREFOX_PREFERENCES | preferences).items()
        )
    )
    command = [FIREFOX_PATH, "--headless", "--no-remote", "--profile", profile_directory]
    log_path = profile_directory / "log"
    with log_path.open("w") as log_file:
        process = subprocess.Popen(
            [*command, "--remote-debugging-port=0"],
            stdout=log_file,
            stderr=log_file,
            env=environment(HOME=profile_directory),
        )
    try:
        find_endpoint = lambda: re.search(r"ws://127\.0\.0\.1:\d+", log_path.read_text())
        wait_until(find_endpoint)
        with connect(
            f"{find_endpoint()[0]}/session", proxy=None, max_size=None, open_timeout=90
        ) as socket:
            yield FirefoxTab(socket)
    finally:
        process.terminate()
        process.wait()
