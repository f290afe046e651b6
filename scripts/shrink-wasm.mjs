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

/**
 * Blanks the source locations that panics would have named. Each is an address and a length, which
 * lead to a file name, and then a line and a column.
 */
function withoutLocations(bytes) {
  const module = binaryen.readBinary(bytes, FEATURES);
  const { offset, data } = module.getDataSegmentInfo(module.getDataSegment(".rodata"));
  const blanked = Buffer.from(bytes);
  const constants = Buffer.from(data);
  const start = blanked.indexOf(constants);
  for (let at = 0; at + 16 <= constants.length; at += 4) {
    const name = constants.readUInt32LE(at) - offset;
    const end = name + constants.readUInt32LE(at + 4);
    if (name >= 0 && /^[ -~]+\.rs\0$/.test(constants.toString("latin1", name, end + 1))) {
      blanked.fill(0, start + name, start + end).fill(0, start + at, start + at + 16);
    }
  }
  return blanked;
}

export function shrink(bytes) {
  const module = binaryen.readBinary(withoutLocations(bytes), FEATURES);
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
  module.optimize();
  module.runPasses(["flatten", "rereloop", "strip-target-features", "strip-producers"]);
  for (let round = 0; round < 3; round++) module.optimize();
  return Buffer.from(module.emitBinary());
}
