// Redriving and discarding dead letters. Each asks first, and then takes only what it showed.
import type { wire } from "../api.js";
import { count, plural } from "../format.js";
import { confirm, dialog } from "../ui/dialogs.js";
import { type Child, h, patch } from "../ui/dom.js";
import { describeFilter, isEmpty } from "./filter.js";
import { countLetters, type Scope } from "./search.js";

const ACTIONS = {
  Redrive: {
    call: "redriveDeadLetters",
    past: "Redrove",
    effect: (group: string, what: string) => `This gives ${what} back to ${group}, with fresh attempts. No other group sees them again.`,
  },
  Discard: {
    call: "purgeDeadLetters",
    past: "Discarded",
    effect: (group: string, what: string) => `This removes ${what} from ${group} for good.`,
  },
} as const;

export type Action = keyof typeof ACTIONS;

/** A redrive of millions takes minutes. Closing its dialog stops it. */
const ACTION_TIMEOUT_MS = 3_600_000;

type Choice = { offsets: bigint[]; topicId: string } | { selection: wire.DeadLetterSelection };

function confirmAction({ visit, group }: Scope, action: Action, choice: Choice, previewed: bigint, details: Child): Promise<boolean> {
  const { call, past, effect } = ACTIONS[action];
  const what = plural(previewed, "dead letter");
  return confirm(visit, {
    title: `${action} ${what}?`,
    body: [h("p", {}, effect(group, what)), details],
    label: action,
    // Discarding by filter requires typing the group's name, because the user may not have seen those dead letters.
    typed: action === "Discard" && "selection" in choice ? group : undefined,
    cancelled: `You closed the dialog before the broker had answered. It may have ${action === "Redrive" ? "redriven some or all of" : "discarded"} the ${what}.`,
    async act(signal) {
      const { count: taken } = await visit.admin[call]({ group, ...choice }, { signal, timeoutMs: ACTION_TIMEOUT_MS });
      const result = `${past} ${plural(taken, "dead letter")}`;
      return taken < previewed ? `${result}. Since the preview, something else had taken ${count(previewed - taken)} of the ${count(previewed)}.` : result;
    },
  });
}

/** Asks about dead letters that are on the screen, which `details` shows. */
export function takeChosen(scope: Scope, action: Action, topicId: string, letters: wire.DeadLetter[], details: Child): Promise<boolean> {
  return confirmAction(scope, action, { offsets: letters.map(({ offset }) => offset), topicId }, BigInt(letters.length), details);
}

/** Counts the dead letters that match, and asks about those. */
export async function takeMatching(scope: Scope, action: Action): Promise<boolean> {
  const counted = await countWithProgress(scope);
  if (!counted) return false;
  const { count: total, selection } = counted;
  if (total === 0n || !selection) throw new Error(isEmpty(scope.filter) ? "the group has no dead letters" : "no dead letter matches");
  const details = [!isEmpty(scope.filter) && describeFilter(scope.filter), h("p", {}, "Any that arrive from now on are left alone.")];
  return confirmAction(scope, action, { selection }, total, details);
}

/** Opens a dialog if the count takes several calls. Closing that stops it, and the result is then undefined. */
async function countWithProgress(scope: Scope): Promise<wire.CountDeadLettersResponse | undefined> {
  const stop = new AbortController();
  const signal = AbortSignal.any([scope.signal, stop.signal]);
  const progress = h("p", { role: "status" });
  let waiting: HTMLDialogElement | undefined;
  try {
    return await countLetters(scope, false, signal, (remaining) => {
      patch(progress, `${count(remaining)} left to search…`);
      if (waiting) return;
      waiting = dialog(scope.visit, "Counting dead letters", "", progress);
      waiting.addEventListener("close", () => stop.abort());
    });
  } catch (error) {
    if (signal.aborted) return undefined;
    throw error;
  } finally {
    waiting?.close();
  }
}
