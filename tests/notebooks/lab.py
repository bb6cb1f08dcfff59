"""A JupyterLab on loopback, and a Chromium that can reach nothing else."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

PATIENCE = 300  # Seconds: a busy machine is slow, and nothing here is a test of speed.
_QUIET = "gpu quic background-networking component-update sync".split()
_SESSION = "window.jupyterapp?.shell.currentWidget?.sessionContext"
_NO_NEWS = {"@jupyterlab/apputils-extension:notification": {"fetchNews": "false"}}


@contextlib.contextmanager
def server(folder: Path):
    """Serve `folder` with settings of its own. Gives the address and the token."""
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    env = {**os.environ, **{name: str(folder / name) for name in homes}}
    (settings := folder / "settings").mkdir()
    (settings / "overrides.json").write_text(json.dumps(_NO_NEWS))
    token = secrets.token_hex()
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        f"--IdentityProvider.token={token}",
        f"--LabApp.app_settings_dir={settings}",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    command = [sys.executable, "-m", "jupyterlab", *options]
    with (
        open(log := folder / "server.log", "w") as output,
        subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output) as process,
    ):
        try:
            deadline = time.monotonic() + PATIENCE
            while not (opened := [*folder.glob("JUPYTER_RUNTIME_DIR/jpserver-*-open.html")]):
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            details = opened[0].with_name(opened[0].name.replace("-open.html", ".json"))
            yield json.loads(details.read_text())["url"], token
        finally:
            process.terminate()


@contextlib.contextmanager
def notebook(folder: Path, cells, *, width=1400, height=1500, scale=1):
    """Open a notebook of these cells. Gives the page, and the outside addresses it asked for."""
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), folder / "test.ipynb")
    expect.set_options(timeout=1000 * PATIENCE)
    with server(folder) as (url, token), sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{feature}" for feature in _QUIET)]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        size = {"width": width, "height": height}
        page, outside = browser.new_page(viewport=size, device_scale_factor=scale), []
        page.set_default_timeout(1000 * PATIENCE)
        page.route(
            lambda address: address.startswith("http") and not address.startswith(url),
            lambda route: (outside.append(route.request.url), route.abort()),
        )
        page.goto(f"{url}doc/tree/test.ipynb?token={token}&reset")
        wait_for_kernel(page)
        page.evaluate("() => jupyterapp.shell.collapseLeft()")
        yield page, outside


def run_all(page):
    page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")


def command(page, name):
    """Run one of JupyterLab's commands to its end."""
    page.evaluate("async name => { await jupyterapp.commands.execute(name) }", name)


def reload(page):
    page.reload()
    wait_for_kernel(page)


def restart_kernel(page):
    page.evaluate(f"async () => {{ await {_SESSION}.restartKernel() }}")
    wait_for_kernel(page)


def wait_for_kernel(page):
    page.wait_for_function(f"{_SESSION}?.session?.kernel?.status === 'idle'")
