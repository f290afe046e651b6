// The Node side of lock_server.py.

import { createInterface } from "node:readline";
import { Locks } from "keylatch";
import lockfile from "proper-lockfile";

const [name, folder] = process.argv.slice(2);
const locks = Locks.inDirectory(folder);

async function take() {
  // By default proper-lockfile does not wait at all, so it gets retries, at their default pace.
  if (name !== "keylatch")
    return lockfile.lock(`${folder}/proper`, { realpath: false, retries: 10 });
  const guard = await locks.acquire("k");
  return () => guard.release();
}

let give;
for await (const line of createInterface(process.stdin)) {
  let stamp = process.hrtime.bigint();
  if (line === "take") {
    give = await take();
    stamp = process.hrtime.bigint();
  } else if (line === "give") {
    await give();
  } else {
    for (let round = 0; round < Number(line); round++) await (await take())();
    stamp = process.hrtime.bigint() - stamp;
  }
  console.log(String(stamp));
}
