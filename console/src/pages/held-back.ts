// What the pages of topics and groups say of the open transactions that hold readers back.
import { hasReason, type wire } from "../api.js";
import { age, count, millis, plural } from "../format.js";
import { href, type Visit } from "../page.js";
import { type Child, h, patch } from "../ui/dom.js";
import { dim, icon, link, mono } from "../ui/parts.js";

/** A busy topic nearly always has a young transaction open, so only one that is this old is shown. */
const MIN_AGE_MS = 2000;
/** The most producers that one notice names. */
const MAX_NAMED = 3;
/** The most topics that a group's page asks about, since each takes a call. */
const MAX_TOPICS = 10;

/** A partition whose readers wait for a transaction. */
export interface HeldPartition {
  topic: string;
  partition: number;
  producer: string;
  /** The transaction's first offset. */
  offset: bigint;
  /** How many offsets wait, including those of other producers. */
  waiting: bigint;
  ageMs: number;
}

/** `askedAt` is the broker's time before the topic was described, so that a slow answer makes no transaction look old. */
export function heldPartitions({ topic, partitions }: wire.DescribeTopicResponse, askedAt: number): HeldPartition[] {
  return partitions.flatMap(({ partition, endOffset, heldBack }) => {
    if (!topic || !heldBack) return [];
    const { producer, offset, since } = heldBack;
    const ageMs = askedAt - millis(since);
    return ageMs < MIN_AGE_MS ? [] : { topic: topic.name, partition, producer, offset, waiting: endOffset - offset, ageMs };
  });
}

/** A producer's name. It is a link if the user may see the producer's transaction. */
function producerLink(visit: Visit, producer: string): Child {
  if (!visit.access.allows({ action: "any", producer })) return mono(producer);
  return link(`${href("transactions")}?${new URLSearchParams({ producer }).toString()}`, mono(producer));
}

export function heldBackCell(visit: Visit, held: HeldPartition | undefined): Child {
  if (!held) return dim("–");
  const { producer, ageMs, waiting, offset } = held;
  return [h("span", { class: "capped" }, producerLink(visit, producer)), " ", dim(`${plural(waiting, "offset")} from ${offset}, for ${age(ageMs)}`)];
}

/** Names the producers that hold these partitions back, oldest first. `effect` says what that means for the page's subject. */
export function heldBackNotice(visit: Visit, held: HeldPartition[], effect: string): Child {
  if (held.length === 0) return null;
  const byProducer = new Map<string, HeldPartition[]>();
  for (const partition of held.toSorted((a, b) => b.ageMs - a.ageMs)) {
    const partitions = byProducer.get(partition.producer) ?? [];
    partitions.push(partition);
    byProducer.set(partition.producer, partitions);
  }
  const lines = [...byProducer].slice(0, MAX_NAMED).map(([producer, partitions]) => producerLine(visit, producer, partitions));
  const unnamed = byProducer.size - lines.length;
  const title = byProducer.size === 1 ? "An open transaction holds readers back." : `${count(byProducer.size)} open transactions hold readers back.`;
  // Only the title is announced, because the ages change at every refresh.
  const text = h("div", {}, h("strong", { role: "status" }, title), ` ${effect}`, lines, unnamed > 0 && h("div", {}, `And ${plural(unnamed, "more producer")}.`));
  return h("div", { class: "notice warn held-back" }, icon("warning"), text);
}

/** The partitions must be oldest first. */
function producerLine(visit: Visit, producer: string, partitions: HeldPartition[]): Child {
  const [oldest] = partitions;
  if (!oldest) return null;
  const waiting = partitions.reduce((total, partition) => total + partition.waiting, 0n);
  const topics = new Set(partitions.map(({ topic }) => topic));
  const which = partitions.length === 1 ? `partition ${oldest.partition}` : plural(partitions.length, "partition");
  const where = `${which} of ${topics.size === 1 ? oldest.topic : plural(topics.size, "topic")}`;
  return h("div", { "data-key": producer }, "Producer ", producerLink(visit, producer), ` has held back ${plural(waiting, "offset")} in ${where} for ${age(oldest.ageMs)}.`);
}

/**
 * Keeps a region filled with the notice for a group's topics, and returns the region of its errors. A group's own state cannot
 * tell, because its lag stops where its readers do.
 */
export function watchGroupTopics(visit: Visit, region: Element, topics: () => string[]): HTMLElement {
  return visit.poll(async (call) => {
    const held: HeldPartition[][] = [];
    for (const name of topics().filter((topic) => visit.access.allows({ action: "any", topic })).slice(0, MAX_TOPICS)) {
      const askedAt = visit.api.clock.now();
      try {
        held.push(heldPartitions(await visit.admin.describeTopic({ name }, call), askedAt));
      } catch (error) {
        // The group's page reports a deleted topic itself.
        if (!hasReason(error, "TOPIC_NOT_FOUND")) throw error;
      }
    }
    patch(region, heldBackNotice(visit, held.flat(), "The group's lag does not count the records that wait."));
  }, region);
}
