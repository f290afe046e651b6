//! `keylatch-bindgen INPUT.wasm OUT_DIR`. Far quicker to build than the full command-line tool.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, input, out] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: keylatch-bindgen INPUT.wasm OUT_DIR".into());
    };
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    bindgen
        .input_path(input)
        .out_name("keylatch")
        .web(true)?
        .typescript(true);
    bindgen
        .omit_default_module_path(true)
        .remove_producers_section(true);
    let mut output = bindgen.generate_output()?;
    let module = output.wasm_mut();

    // Only numbers cross, so wasm-bindgen's own exports go unused, and with them goes its one import.
    let own_exports = module
        .exports
        .iter()
        .filter(|export| export.name.starts_with("__"));
    let unused = Vec::from_iter(own_exports.map(walrus::Export::id));
    for id in unused {
        module.exports.delete(id);
    }
    Ok(output.emit(out)?)
}
