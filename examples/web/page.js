const form = document.querySelector("form");
const status = document.querySelector("[role=status]");
const output = document.querySelector("pre");
const { prompt, temperature, count, write } = form.elements;
const places = { gpu: "WebGPU", cpu: "the CPU" };

async function continuePrompt(writer) {
  const [seed] = crypto.getRandomValues(new Uint32Array(1));
  const text = writer.start(prompt.value, temperature.valueAsNumber, seed);
  output.textContent = prompt.value;
  try {
    for (let left = count.valueAsNumber; left > 0; left--) {
      output.append(await text.next());
      // The CPU's promises are ready at once, which would leave the page no time to paint.
      if (left % 20 === 0) await new Promise((resolve) => setTimeout(resolve));
    }
  } finally {
    text.free();
  }
}

try {
  const { Writer } = await import("./module.js");
  const writer = await Writer.open();
  const ready = `Running on ${places[writer.backend]}.`;
  status.textContent = ready;
  write.disabled = false;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    status.textContent = ready;
    write.disabled = true;
    await continuePrompt(writer).catch((error) => (status.textContent = error.message));
    write.disabled = false;
  });
} catch (error) {
  status.textContent = `The model could not start: ${error.message}`;
}
