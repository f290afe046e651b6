//! `keylatch-bindgen INPUT.wasm OUT_DIR`. Far quicker to build than the full command-line tool.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, input, out] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: keylatch-bindgen INPUT.wasm OUT_DIR".into());
    };
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    bindgen.input_path(input).out_name("keylatch").web(true)?.typescript(true);
    bindgen.omit_default_module_path(true).remove_producers_section(true);
    Ok(bindgen.generate(out)?)
}
