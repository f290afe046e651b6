import "cdktf/lib/testing/adapters/jest";
import { Testing } from "cdktf";
import { Locks } from "keylatch";
import { build } from "../main";

test.each([1, 2])("the stack plans (%d)", () => {
  expect(Testing.fullSynth(build(Testing.app()))).toPlanSuccessfully();
});

test("a wait is granted inside jest's sandbox", async () => {
  const locks = new Locks();
  expect(await Promise.all([1, 2].map((n) => locks.run("k", async () => n)))).toEqual([1, 2]);
});
