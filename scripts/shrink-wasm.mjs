// Makes the WASM module small enough to inline.

import binaryen from "binaryen";

const { Features } = binaryen;
const FEATURES =
  Features.BulkMemory |
  Features.BulkMemoryOpt |
  Features.CallIndirectOverlong |
  Features.Multivalue |
  Features.MutableGlobals |
  Features.NontrappingFPToInt |
  Features.ReferenceTypes |
  Features.SignExt;

/** Functions that word a panic and then trap. There is nowhere to print it, so they can just trap. */
const PANICS =
  /panicking::|::fmt::|::fmt\b|::(expect|unwrap)_failed|::panic_|_fail(::|$)|handle_alloc_error/;

export function shrink(bytes) {
  const module = binaryen.readBinary(bytes, FEATURES);
  module.setFeatures(FEATURES);
  for (let index = 0; index < module.getNumFunctions(); index++) {
    const func = module.getFunctionByIndex(index);
    const { name, body } = binaryen.getFunctionInfo(func);
    if (body && PANICS.test(name)) binaryen._BinaryenFunctionSetBody(func, module.unreachable());
  }
  // These set up the passing of objects, which the engine does not use.
  for (const name of ["__wbindgen_start", "__wbindgen_externrefs"]) module.removeExport(name);
  binaryen.setOptimizeLevel(2);
  binaryen.setShrinkLevel(2);
  // Inlining gains no bytes here, and repeated calls compress better.
  binaryen.setOneCallerInlineMaxSize(10);
  for (let round = 0; round < 3; round++) module.optimize();
  return Buffer.from(module.emitBinary());
}
