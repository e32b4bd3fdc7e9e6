const form = document.querySelector("form");
const status = document.querySelector("[role=status]");
const problem = document.querySelector("[role=alert]");
const output = document.querySelector("pre");
const { prompt, temperature, count, write } = form.elements;
const places = { gpu: "WebGPU", cpu: "the CPU" };
// The characters that are drawn between two looks at the page.
const PIECE = 20;

let Writer, writer;
// The AbortController of the run that is under way.
let run;

async function open(backend) {
  writer = await Writer.open(backend);
  status.textContent = `Running on ${places[backend]}.`;
}

async function show(text, start, length, signal) {
  output.textContent = start;
  try {
    for (let left = length; left > 0 && !signal.aborted; ) {
      const piece = await text.next(Math.min(left, PIECE));
      if (signal.aborted) break;
      output.append(piece);
      left -= piece.length;
      // The CPU's promises are ready at once, which would leave the page no time to paint.
      await new Promise((resolve) => setTimeout(resolve));
    }
  } finally {
    text.free();
  }
}

async function continuePrompt(signal) {
  const [seed] = crypto.getRandomValues(new Uint32Array(1));
  const [start, warmth, length] = [prompt.value, temperature.valueAsNumber, count.valueAsNumber];
  // A prompt that cannot be read is refused here, so a failure below is the backend's.
  Writer.check(start);
  const attempt = async () => show(writer.start(start, warmth, seed), start, length, signal);
  await attempt().catch(async (error) => {
    if (writer.backend !== "gpu") throw error;
    await open("cpu");
    await attempt();
  });
}

// The button stays enabled throughout, since a disabled one would lose the keyboard's focus.
async function submit(event) {
  event.preventDefault();
  if (run) return run.abort();
  run = new AbortController();
  [problem.textContent, write.textContent, write.formNoValidate] = ["", "Stop", true];
  await continuePrompt(run.signal).catch((error) => (problem.textContent = `Error: ${error.message}.`));
  [run, write.textContent, write.formNoValidate] = [undefined, "Continue", false];
}

try {
  ({ Writer } = await import("./module.js"));
  await open("gpu").catch(() => open("cpu"));
  write.disabled = false;
  form.addEventListener("submit", submit);
} catch (error) {
  status.textContent = "";
  problem.textContent = `The model could not start: ${error.message}`;
}
