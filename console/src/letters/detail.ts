// One dead letter: its parts as a list shows them, and all of it in a drawer.
import type { wire } from "../api.js";
import { count, millis, time } from "../format.js";
import { href } from "../page.js";
import { type Fact, recordView } from "../records/detail.js";
import { bytesView } from "../records/text.js";
import { dialog } from "../ui/dialogs.js";
import { type Child, h, patch } from "../ui/dom.js";
import { link } from "../ui/parts.js";
import { errorText } from "./filter.js";
import { fetchLetter, type Scope } from "./search.js";

export const keyOf = ({ record }: wire.DeadLetter): Child => bytesView(record?.key);

export function sourceOf({ sourceTopic, sourcePartition, sourceOffset }: wire.DeadLetter): Child {
  return link(href("topics", sourceTopic, sourcePartition, sourceOffset), `${sourceTopic} ${sourcePartition}:${sourceOffset}`);
}

/** Opens a drawer, and reads the record into it. */
export async function openLetter(scope: Scope, topicId: string, offset: bigint): Promise<void> {
  const body = h("div", {}, h("p", {}, "Loading…"));
  dialog(scope.visit, `Dead letter ${offset}`, "drawer", body);
  try {
    const letter = await fetchLetter(scope, topicId, offset);
    const facts: Fact[] = [
      ["Error", errorText(letter.error)],
      ["Attempts", count(letter.attempts)],
      ["Given up", time(millis(letter.time))],
      ["Source", sourceOf(letter)],
    ];
    if (letter.record) body.replaceChildren(recordView(letter.record, facts));
  } catch (error) {
    patch(body);
    scope.visit.report(body, error);
  }
}
