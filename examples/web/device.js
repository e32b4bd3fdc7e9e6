const section = document.querySelector("#device");
const [checkButton, timeButton] = section.querySelectorAll("button");
const verdict = section.querySelector("[role=status]");
const lines = section.querySelector("pre");
const table = section.querySelector("table");
const shapes = ["rnn:32,32,1,1,200", "gru:64,64,1,16,50", "lstm:128,128,1,32,25", "lstm:256,256,1,64,10"];

const paint = () => new Promise((resolve) => setTimeout(resolve));

// Browsers round their clocks, so calls are timed together for a fifth of a second.
async function millisecondsEach(benchmark) {
  const start = performance.now();
  let calls = 0;
  do {
    await benchmark.run();
    calls++;
  } while (performance.now() - start < 200);
  return (performance.now() - start) / calls;
}

async function check(device) {
  lines.textContent = "";
  const right = await device.check((line) => lines.append(`${line}\n`));
  return right ? "Every kernel matches the reference." : "Some kernels are wrong on this GPU.";
}

async function time(device) {
  table.tBodies[0].replaceChildren();
  table.hidden = false;
  for (const shape of shapes) {
    const times = [];
    for (const backend of ["gpu", "cpu"]) {
      await paint();
      const benchmark = await device.prepare(shape, backend);
      times.push(await millisecondsEach(benchmark).finally(() => benchmark.free()));
    }
    const [gpu, cpu] = times;
    const faster = gpu < cpu ? `GPU, ${(cpu / gpu).toFixed(1)}×` : `CPU, ${(gpu / cpu).toFixed(1)}×`;
    const row = table.tBodies[0].insertRow();
    for (const text of [shape, `${gpu.toFixed(2)} ms`, `${cpu.toFixed(2)} ms`, faster]) {
      row.insertCell().textContent = text;
    }
  }
  return device.software
    ? "This browser imitates a GPU in software, so these are not a GPU's times."
    : "Each result matched the reference before it was timed.";
}

try {
  const { Device } = await import("./module.js");
  const device = await Device.open();
  let busy = false;
  verdict.textContent = "";
  for (const [button, task, doing] of [[checkButton, check, "Checking…"], [timeButton, time, "Timing…"]]) {
    button.disabled = false;
    // A disabled button would lose the keyboard's focus.
    button.addEventListener("click", async () => {
      if (busy) return;
      busy = true;
      verdict.textContent = doing;
      verdict.textContent = await task(device).catch((error) => `Failed: ${error.message}`);
      busy = false;
    });
  }
} catch {
  verdict.textContent = "This browser offers no WebGPU device.";
}
