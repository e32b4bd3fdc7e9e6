"""Drives the page in headless Chromium, with WebGPU and without. See scripts/test-browser."""

import functools
import os
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, expect, sync_playwright
from safetensors import safe_open

HERE = Path(__file__).parent
TOLERANCE = 1e-5
PROBABILITIES = """async ([backend, prompt]) => {
    const { Writer } = await import("./pkg/wgpu_rnn_web.js");
    return Array.from(await (await Writer.open(backend)).probabilities(prompt));
}"""
EVERY_CELL = """async (backend) => {
    const { runEveryCell } = await import("./pkg/wgpu_rnn_web.js");
    return Array.from(await runEveryCell(backend));
}"""
INTEGER_PRODUCTS = """async () => {
    const { checkIntegerProducts } = await import("./pkg/wgpu_rnn_web.js");
    checkIntegerProducts();
}"""
LIKELIEST = """async ([prompt, count]) => {
    const { Writer } = await import("./pkg/wgpu_rnn_web.js");
    const text = (await Writer.open("reference")).start(prompt, 0, 0);
    return prompt + (await text.next(count));
}"""


# Keeps each WebGPU device that the page opens, or lets none open.
KEEP_DEVICES = """const request = GPUAdapter.prototype.requestDevice;
window.devices = [];
GPUAdapter.prototype.requestDevice = async function (...options) {
    devices.push(await request.apply(this, options));
    return devices.at(-1);
}"""
REFUSE_DEVICES = (
    "GPUAdapter.prototype.requestDevice = () => Promise.reject(new DOMException('no'))"
)


def start(page: Page, prompt: str, count: int) -> None:
    page.get_by_label("Prompt").fill(prompt)
    page.get_by_label("Temperature").fill("0")
    page.get_by_label("Characters").fill(str(count))
    page.get_by_role("button", name="Continue").press("Enter")


def submit(page: Page, prompt: str, count: int) -> None:
    """Also checks that the text is the likeliest one."""
    start(page, prompt, count)
    expect(page.get_by_role("button", name="Continue")).to_be_focused()
    expect(page.get_by_role("alert")).to_be_empty()
    expected = page.evaluate(LIKELIEST, [prompt, count])
    assert page.locator("pre").first.text_content() == expected


def check_form(page: Page) -> None:
    status = page.get_by_role("status").first.text_content()
    # The markup must come back as text.
    submit(page, "<b>ROMEO:</b>", 30)
    start(page, "café", 1)
    expect(page.get_by_role("alert")).to_contain_text("the prompt holds “é”")
    assert page.get_by_role("status").first.text_content() == status
    submit(page, "“’Tis so”", 5)

    # The page must answer while it still reads, so that no character is ever drawn.
    long = "To be, or not to be. " * 10_000
    start(page, long, 5000)
    page.get_by_role("button", name="Stop").press("Enter")
    expect(page.get_by_role("button", name="Continue")).to_be_focused()
    assert page.locator("pre").first.text_content() == long


def check_device(page: Page, has_gpu: bool) -> None:
    section = page.locator("#device")
    verdict = section.get_by_role("status")
    if not has_gpu:
        expect(verdict).to_have_text("This browser offers no WebGPU device.")
        return
    section.get_by_role("button", name="Check").click()
    expect(verdict).not_to_have_text("Checking…", timeout=600_000)
    lines = section.locator("pre").inner_text().splitlines()
    print("\n".join(lines))
    assert len(lines) > 25 and all(line.startswith("ok ") for line in lines)
    assert verdict.text_content() == "Every kernel matches the reference."

    section.get_by_role("button", name="Time").click()
    expect(verdict).not_to_have_text("Timing…")
    assert "Failed" not in verdict.inner_text(), verdict.inner_text()
    expect(section.get_by_role("cell", name=" ms")).to_have_count(8)


def check(page: Page, address: str, backend: str, place: str) -> None:
    faults: list[str] = []
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("console", lambda message: print(f"console: {message.text}"))
    page.goto(address)
    expect(page.get_by_role("status").first).not_to_have_text("Loading…")
    assert page.get_by_role("status").first.text_content() == f"Running on {place}."

    with safe_open(
        HERE / "../../tests/fixtures/shakespeare.safetensors", "np"
    ) as record:
        prompt, pytorch = (
            record.metadata()["prompt"],
            record.get_tensor("probabilities").ravel(),
        )
    actual = np.array(page.evaluate(PROBABILITIES, [backend, prompt]))
    reference = np.array(page.evaluate(PROBABILITIES, ["reference", prompt]))
    cells = [
        np.array(page.evaluate(EVERY_CELL, name)) for name in [backend, "reference"]
    ]
    for name, difference in [
        ("probabilities against the reference", actual - reference),
        ("probabilities against PyTorch", actual - pytorch),
        ("every cell against the reference", cells[0] - cells[1]),
    ]:
        error = np.abs(difference).max()
        print(f"{place}, {name}: {error:.1e}")
        assert error <= TOLERANCE

    if backend == "cpu":
        page.evaluate(INTEGER_PRODUCTS)

    check_form(page)
    check_device(page, backend == "gpu")
    if backend == "gpu":
        page.evaluate("devices.forEach((device) => device.destroy())")
        submit(page, "ROMEO:", 30)
        expect(page.get_by_role("status").first).to_have_text("Running on the CPU.")
    assert not faults, faults


def main() -> None:
    handler = functools.partial(SimpleHTTPRequestHandler, directory=HERE)
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}/"
    expect.set_options(timeout=120_000)
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert chromium, "put chromium on the PATH, or its path in CHROMIUM"

    offline = [
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    runs = [
        ("cpu", "the CPU", ["--disable-gpu"], ""),
        ("cpu", "the CPU", [], "delete Navigator.prototype.gpu"),
        ("cpu", "the CPU", ["--enable-unsafe-webgpu"], REFUSE_DEVICES),
        ("gpu", "WebGPU", ["--enable-unsafe-webgpu"], KEEP_DEVICES),
    ]
    with sync_playwright() as playwright:
        for backend, place, flags, script in runs:
            # Chromium's sandbox does not start under root.
            with playwright.chromium.launch(
                executable_path=chromium,
                args=offline + flags,
                chromium_sandbox=os.geteuid() != 0,
            ) as browser:
                page = browser.new_page()
                page.add_init_script(script)
                check(page, address, backend, place)


if __name__ == "__main__":
    main()
