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
    while (count--) prompt += await text.next();
    return prompt;
}"""


def submit(page: Page, prompt: str, count: int) -> None:
    page.get_by_label("Prompt").fill(prompt)
    page.get_by_label("Temperature").fill("0")
    page.get_by_label("Characters").fill(str(count))
    page.get_by_role("button", name="Continue").click()
    expect(page.get_by_role("button", name="Continue")).to_be_enabled()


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

    # The markup must come back as text.
    submit(page, "<b>ROMEO:</b>", 30)
    assert page.locator("pre").first.text_content() == page.evaluate(
        LIKELIEST, ["<b>ROMEO:</b>", 30]
    )
    submit(page, "café", 1)
    expect(page.get_by_role("status").first).to_contain_text("the prompt holds 'é'")
    check_device(page, backend == "gpu")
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
        ("gpu", "WebGPU", ["--enable-unsafe-webgpu"], ""),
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
