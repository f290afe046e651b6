import { createAcrossTabs } from "../../js/tabs/table.js";
import type { Locks as Table } from "../../js/types.js";
import { Locks } from "./index.js";

/**
 * The same table for every tab and worker of this origin that gives this name. It throws where there is
 * no `navigator.locks`.
 */
export const acrossTabs: (name: string) => Table = createAcrossTabs(Locks);
