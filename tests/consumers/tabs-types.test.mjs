// The types of `keylatch/tabs`, through the language service that editors use.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import ts from "typescript";

const file = join(import.meta.dirname, "tabs-types.ts");
const service = ts.createLanguageService({
  ...ts.sys,
  useCaseSensitiveFileNames: () => true,
  getScriptFileNames: () => [file],
  getScriptVersion: () => "1",
  getScriptSnapshot: (name) => ts.ScriptSnapshot.fromString(ts.sys.readFile(name) ?? ""),
  getDefaultLibFileName: ts.getDefaultLibFilePath,
  getCompilationSettings: () => ({
    strict: true,
    lib: ["lib.es2020.d.ts"],
    types: [],
    module: ts.ModuleKind.Node16,
  }),
});

test("a table across tabs offers only the calls that work", () => {
  const problems = service.getSemanticDiagnostics(file).map(({ messageText }) => messageText);
  assert.deepEqual(problems, []);
});

for (const [place, words] of [
  ['acrossTabs("app"', /every tab and worker.*warnAfterMs.*onEvent/s],
  ["warnAfterMs", /Warn once/],
  ["onEvent", /Called when/],
  ["run(", /shared.*limit.*timeoutMs.*signal.*label.*within.*reentrant/s],
  ["timeoutMs", /wait/],
]) {
  test(`hovering over ${place} explains it`, () => {
    const position = ts.sys.readFile(file).indexOf(place);
    const { documentation, tags = [] } = service.getQuickInfoAtPosition(file, position);
    const parts = [...documentation, ...tags.flatMap((tag) => tag.text ?? [])];
    assert.match(ts.displayPartsToString(parts), words);
  });
}
