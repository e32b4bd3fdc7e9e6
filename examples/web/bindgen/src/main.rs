//! `wasm-bindgen --target web WASM --out-dir FOLDER`. The generator must have the version of the
//! `wasm-bindgen` crate, and here one lock file holds both.

use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args_os().collect();
    let [_, wasm, folder] = &arguments[..] else { return Err("usage: bindgen WASM FOLDER".into()) };
    Ok(Bindgen::new()
        .input_path(wasm)
        .web(true)?
        .omit_default_module_path(false)
        .generate(folder)?)
}
