import { readFileSync } from "node:fs";
import { play } from "../../tests/scenarios/play.mjs";
import { each } from "./support.mjs";

const file = new URL("../../tests/scenarios/scenarios.json", import.meta.url);
for (const scenario of JSON.parse(readFileSync(file))) {
  each(scenario.name, (api) => play(api, scenario));
}
