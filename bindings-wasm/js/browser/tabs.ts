import { createAcrossTabs } from "../../../js/tabs/table.js";
import { Locks } from "./index.js";

export const acrossTabs = createAcrossTabs(Locks);
