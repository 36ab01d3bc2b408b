// One dead letter: its parts as a list shows them, and all of it in a drawer.
import { hasReason, sameRecord, type wire } from "../api.js";
import { count, millis, time } from "../format.js";
import type { Visit } from "../page.js";
import { type Fact, recordView } from "../records/detail.js";
import { fetchFirst, recordHref } from "../records/stored.js";
import { bytesView } from "../records/text.js";
import { dialog } from "../ui/dialogs.js";
import { type Child, h, patch } from "../ui/dom.js";
import { explain } from "../ui/errors.js";
import { dim, link } from "../ui/parts.js";
import { errorText } from "./filter.js";
import { fetchLetter, type Scope } from "./search.js";

export const keyOf = ({ record }: wire.DeadLetter): Child => bytesView(record?.key);

export const sourceOf = ({ sourceTopic, sourcePartition, sourceOffset }: wire.DeadLetter): string => `${sourceTopic} ${sourcePartition}:${sourceOffset}`;

/**
 * Links to a dead letter's source record, if it is still there. A dead letter does not have its topic's id,
 * so the records are compared, in case the topic has been deleted and made again.
 */
async function sourceLink({ api, admin, signal, call }: Visit, letter: wire.DeadLetter): Promise<Child> {
  try {
    const { topic } = await admin.describeTopic({ name: letter.sourceTopic }, call);
    const place = { topic: letter.sourceTopic, topicId: topic?.id ?? "", partition: letter.sourcePartition, offset: letter.sourceOffset };
    const stored = await fetchFirst(api, place, signal);
    if (stored?.offset === place.offset && letter.record && sameRecord(stored.record, letter.record)) return link(recordHref(place), sourceOf(letter));
  } catch (error) {
    if (!hasReason(error, "TOPIC_NOT_FOUND", "PARTITION_NOT_FOUND", "OFFSET_OUT_OF_RANGE")) return [sourceOf(letter), dim(` ${explain(error)}`)];
  }
  return [sourceOf(letter), dim(" is no longer kept")];
}

/** Opens a drawer, and reads the record into it. */
export async function openLetter(scope: Scope, topicId: string, offset: bigint): Promise<void> {
  const body = h("div", {}, h("p", {}, "Loading…"));
  dialog(scope.visit, `Dead letter ${offset}`, "drawer", body);
  try {
    const letter = await fetchLetter(scope, topicId, offset);
    const source = h("span", {}, sourceOf(letter));
    void sourceLink(scope.visit, letter).then((found) => patch(source, found));
    const facts: Fact[] = [
      ["Error", errorText(letter.error)],
      ["Attempts", count(letter.attempts)],
      ["Given up", time(millis(letter.time))],
      ["Source", source],
    ];
    if (letter.record) body.replaceChildren(recordView(letter.record, facts));
  } catch (error) {
    patch(body);
    scope.visit.report(body, error);
  }
}
