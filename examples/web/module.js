// Loads the WebAssembly module once, for both halves of the page.
import load from "./pkg/wgpu_rnn_web.js";

await load();
export * from "./pkg/wgpu_rnn_web.js";
