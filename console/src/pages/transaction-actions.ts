// Aborting a producer's transaction, and deleting its name.
import type { Need } from "../access.js";
import { wire } from "../api.js";
import { age, bytes, millis } from "../format.js";
import type { CallOptions, Visit } from "../page.js";
import { type Confirmation, confirm, confirmAfterReading, lastingNotice } from "../ui/dialogs.js";
import { guardedButton } from "../ui/guarded.js";
import { riskList } from "../ui/settings.js";

export const nameOf = (status: wire.TransactionStatus) => status.transaction?.producer ?? "";

const isOpen = (status: wire.TransactionStatus | undefined) => status?.state === wire.TransactionState.OPEN;

function isSame(a: wire.TransactionStatus | undefined, b: wire.TransactionStatus): boolean {
  return a?.transaction?.epoch === b.transaction?.epoch && a?.transaction?.number === b.transaction?.number;
}

async function statusOf(visit: Visit, producer: string, call: CallOptions): Promise<wire.TransactionStatus | undefined> {
  const { transactions } = await visit.admin.listTransactions({ producer, withIdle: true }, call);
  return transactions[0];
}

export function abortButton(visit: Visit, status: wire.TransactionStatus): HTMLElement {
  return guardedButton(visit, { action: "admin", producer: nameOf(status) }, "Abort…", () => void confirm(visit, abortion(visit, status)), "small");
}

function abortion(visit: Visit, shown: wire.TransactionStatus): Confirmation {
  const producer = nameOf(shown);
  const began = age(Math.max(0, visit.api.clock.now() - millis(shown.startTime)));
  return {
    title: `Abort the transaction of ${producer}?`,
    body: riskList([
      `It began ${began} ago. Aborting discards its records, and lets readers get those that wait behind it. This cannot be undone.`,
      "The producer's commit fails. It keeps its name and its checkpoint, and can begin another transaction.",
    ]),
    label: "Abort transaction",
    async act(signal) {
      // The broker aborts whichever transaction the name has open, and the producer may have begun another since the user was asked.
      const current = await statusOf(visit, producer, { signal });
      const stillOpen = isOpen(current) && isSame(current, shown);
      const aborted = stillOpen ? (await visit.admin.forceAbortTransaction({ producer }, { signal })).aborted : undefined;
      if (isSame(aborted, shown)) return `Aborted the transaction of ${producer}`;
      visit.refreshNow();
      lastingNotice(`That transaction of ${producer} had already ended. ${aborted ? "The producer's next one was aborted instead." : "Nothing was aborted."}`);
      return undefined;
    },
  };
}

export function deleteButton(visit: Visit, status: wire.TransactionStatus): HTMLElement {
  const producer = nameOf(status);
  // Whoever may produce under a name may also delete it.
  const asHolder: Need = { action: "produce", producer };
  const need: Need = visit.access.allows(asHolder) ? asHolder : { action: "admin", producer };
  const askToDelete = () =>
    confirmAfterReading(visit, async (call) => {
      const current = await statusOf(visit, producer, call);
      if (!current) throw new Error(`the broker no longer has the name ${producer}`);
      return deletion(visit, current);
    });
  return guardedButton(visit, need, "Delete name…", () => void askToDelete(), "small");
}

function deletion(visit: Visit, status: wire.TransactionStatus): Confirmation {
  const producer = nameOf(status);
  const { checkpointBytes } = status;
  const risks = [
    checkpointBytes > 0
      ? `This deletes its checkpoint (${bytes(checkpointBytes)}) for good. The next producer of this name starts with none, so it may send records again or skip some.`
      : "It has no checkpoint now. One that it commits before you confirm is lost.",
    "A producer that is using the name is fenced, and can commit nothing more until it opens the name again.",
  ];
  if (isOpen(status)) risks.push("Its open transaction is aborted.");
  return {
    title: `Delete the name ${producer}?`,
    body: riskList(risks),
    label: "Delete name",
    typed: checkpointBytes > 0 ? producer : undefined,
    async act(signal) {
      const found = await visit.api.deleteProducer({ name: producer, signal });
      return found ? `Deleted the name ${producer}` : `The name ${producer} was already deleted`;
    },
  };
}
