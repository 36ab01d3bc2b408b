// A stored record on the screen, in a drawer or on a page of its own.
import { hasReason } from "../api.js";
import { time } from "../format.js";
import { REFRESH_MS, sleepUntilVisible, type Visit } from "../page.js";
import { dialog } from "../ui/dialogs.js";
import { h, patch } from "../ui/dom.js";
import { link } from "../ui/parts.js";
import { type Fact, recordView } from "./detail.js";
import { endsAccess, fetchBounds, fetchFirst, type RecordLocation, recordHref, type Stored } from "./stored.js";

/** The record is not there for this caller. */
class Missing extends Error {}

export function openDrawer(visit: Visit, place: RecordLocation): HTMLDialogElement {
  const closed = new AbortController();
  const drawer = dialog(visit, `Record ${place.partition}:${place.offset}`, "drawer", openRecord(visit, place, closed.signal));
  drawer.addEventListener("close", () => closed.abort());
  return drawer;
}

/** Shows a record until the signal aborts, and for as long as it exists and may be read. */
export function openRecord(visit: Visit, asked: RecordLocation, signal: AbortSignal): HTMLElement {
  const errors = h("div");
  const body = h("div");
  const place = { ...asked };

  const refresh = async () => {
    // A link with no id is for the topic that has the name when it is opened.
    place.topicId ||= (await visit.admin.describeTopic({ name: place.topic }, { signal })).topic?.id ?? "";
    if (body.hasChildNodes()) return checkKept(visit, place, signal);
    const stored = await read(visit, place, signal);
    body.append(recordView(stored.record, sourceFacts(stored)));
  };

  const run = async () => {
    while (!signal.aborted) {
      try {
        await refresh();
        patch(errors);
      } catch (error) {
        if (signal.aborted) return;
        if (endsAccess(error) || error instanceof Missing) body.replaceChildren();
        visit.report(errors, place.topicId && hasReason(error, "TOPIC_NOT_FOUND") ? topicDeleted(place) : error);
      }
      await sleepUntilVisible(REFRESH_MS);
    }
  };
  void run();
  return h("div", { class: "stack open-record" }, errors, body);
}

async function read(visit: Visit, place: RecordLocation, signal: AbortSignal): Promise<Stored> {
  // The check comes first. Otherwise a record that became readable between the two calls would be taken for a hole.
  await checkKept(visit, place, signal);
  try {
    const stored = await fetchFirst(visit.api, place, signal);
    if (stored?.offset === place.offset) return stored;
  } catch (error) {
    if (!hasReason(error, "OFFSET_OUT_OF_RANGE")) throw error;
    await checkKept(visit, place, signal);
  }
  throw new Missing(
    `Partition ${place.partition} of ${place.topic} has no record at offset ${place.offset} that you may read. ` +
      "The offset may be that of an aborted record or of a Kafka transaction's marker, or compaction or an erasure may have removed its record.",
  );
}

/** Fails unless the offset is among those of its partition that can be read. */
async function checkKept(visit: Visit, place: RecordLocation, signal: AbortSignal): Promise<void> {
  const { topic, partition, offset } = place;
  const { start, end } = await fetchBounds(visit.api, place, signal);
  if (offset < start) throw new Missing(`This record is no longer kept. Partition ${partition} of ${topic} now begins at offset ${start}.`);
  if (offset < end) return;
  // A Fetch does not tell an offset that is held back from one that has yet to be written.
  const { partitions } = await visit.admin.describeTopic({ name: topic }, { signal });
  const status = partitions.find((each) => each.partition === partition);
  if (!status || status.error) throw new Error(`Partition ${partition} of ${topic} cannot be read just now.`);
  const { endOffset, heldBack } = status;
  if (offset >= endOffset) throw new Missing(`There is no such record yet. The next one in partition ${partition} of ${topic} will have offset ${endOffset}.`);
  if (heldBack && offset >= heldBack.offset) {
    throw new Missing(`This offset cannot be read yet. An open transaction of producer ${heldBack.producer} holds back partition ${partition} of ${topic} from offset ${heldBack.offset} on.`);
  }
}

function topicDeleted({ topic }: RecordLocation): Error {
  return new Error(`This record is gone: it was in a topic named ${topic} that has been deleted.`);
}

function sourceFacts(stored: Stored): Fact[] {
  return [
    ["Link", link(recordHref(stored), `${stored.topic} ${stored.partition}:${stored.offset}`)],
    ["Stored", time(stored.time)],
  ];
}
