// The dialogs that create, change and delete a topic.
import { wire } from "../api.js";
import { bytes, exactBytes, parseBytes, plural, sum } from "../format.js";
import { href, type Visit } from "../page.js";
import { ask, type Confirmation, confirmAfterReading } from "../ui/dialogs.js";
import { type Child, h } from "../ui/dom.js";
import { field, input, select, submitButton } from "../ui/forms.js";
import { applyChange, changesNothing, moreSettings, riskList, setting } from "../ui/settings.js";
import { cleanupFields } from "./cleanup-fields.js";
import { checkGrowth, risksOfCompacting } from "./compaction.js";
import { PARTITIONERS, recordsInWords, risksOf, type TopicChange } from "./topic-config.js";

const MAX_PARTITIONS = 10_000;
const MAX_RECORD_BYTES = 16n << 20n;

/** What the form for a new topic shows. They are the broker's defaults, and are not sent. */
const DEFAULT_SEGMENT_BYTES = 1n << 30n;
const DEFAULT_RECORD_BYTES = 1 << 20;

function parseRecordLimit(text: string): number {
  const size = parseBytes(text);
  if (size > MAX_RECORD_BYTES) throw new Error("it can be at most 16 MiB");
  return Number(size);
}

/** The fields of a topic that has this config, or of a new topic. */
function configFields(config?: wire.TopicConfig): { common: Child; sizes: Child; change: () => TopicChange } {
  const { partitions: count = 1, segmentBytes = DEFAULT_SEGMENT_BYTES, maxRecordBytes = DEFAULT_RECORD_BYTES } = config ?? {};
  const partitions = setting("Partitions", input({ type: "number", required: true, min: count, max: MAX_PARTITIONS, value: count }), Number);
  const replicaCount = input({ type: "number", required: config !== undefined, min: 1, max: 65_535, value: config?.replicas, placeholder: "Automatic" });
  const replicas = setting("Replicas", replicaCount, Number);
  const cleanup = cleanupFields(config);
  const segment = setting("Segment size", input({ value: exactBytes(segmentBytes) }), parseBytes, "From 4 KiB to 1 GiB.");
  const record = setting("Largest record", input({ value: exactBytes(maxRecordBytes) }), parseRecordLimit, "From 1 KiB to 16 MiB.");
  return {
    common: [h("div", { class: "row" }, partitions.element, replicas.element), cleanup.retention, cleanup.compaction],
    sizes: [cleanup.sizeLimit, h("div", { class: "row" }, segment.element, record.element)],
    change: () => ({
      partitions: partitions.change(),
      replicas: replicas.change(),
      ...cleanup.change(),
      segmentBytes: segment.change(),
      maxRecordBytes: record.change(),
    }),
  };
}

export function askToCreateTopic(visit: Visit): void {
  const nameInput = input({ required: true, maxlength: 249, placeholder: "orders" });
  const fields = configFields();
  const partitioner = setting(
    "Partitioner",
    select(PARTITIONERS.map(([value, label]) => [String(value), label])),
    (text): wire.Partitioner => Number(text),
    "How keys map to partitions. It cannot change later.",
  );
  ask(visit, {
    title: "New topic",
    body: [
      field("Name", nameInput, "Letters, digits, dots, dashes and underscores."),
      fields.common,
      moreSettings(fields.sizes, partitioner.element),
    ],
    submit: submitButton("Create"),
    async act(signal) {
      const name = nameInput.value.trim();
      await visit.admin.createTopic({ name, config: { ...fields.change(), partitioner: partitioner.change() } }, { signal });
      location.assign(href("topics", name));
      return `Created ${name}`;
    },
  });
}

export function askToChangeTopic(visit: Visit, topic: wire.Topic, onChanged?: (topic: wire.Topic) => void): void {
  const { name, id: topicId } = topic;
  const fields = configFields(topic.config);
  ask(visit, {
    title: `Settings of ${name}`,
    body: [fields.common, fields.sizes],
    submit: submitButton("Save"),
    async act(signal) {
      const config = fields.change();
      if (changesNothing(config)) return "Nothing was changed";
      // Somebody may have changed the topic since the dialog opened, so the risks are judged against how it is now.
      const { topic: current } = await visit.admin.describeTopic({ name }, { signal });
      if (current?.id !== topicId) throw new Error(`topic ${name} was deleted and created again after this dialog opened, so nothing was changed`);
      checkGrowth(current.config, config);
      const risks = risksOf(current.config, config);
      if (config.compact && !current.config?.compact) {
        try {
          const { preview } = await visit.admin.compactTopic({ name, topicId, dryRun: true }, { signal });
          risks.unshift(...risksOfCompacting(current.config, config, preview));
        } catch (error) {
          // A preview changes nothing, so there is nothing to say of one that was cancelled.
          if (signal.aborted) return undefined;
          throw error;
        }
      }
      return applyChange(visit, signal, {
        title: `Change ${name}?`,
        label: "Change topic",
        risks,
        async act(signal) {
          const updated = await visit.admin.updateTopic({ name, topicId, config }, { signal });
          if (updated.topic) onChanged?.(updated.topic);
          return `Changed ${name}`;
        },
      });
    },
  });
}

export function askToDeleteTopic(visit: Visit, shown: wire.Topic): void {
  void confirmAfterReading(visit, async (call) => {
    const { topic, partitions } = await visit.admin.describeTopic({ name: shown.name }, call);
    if (topic?.id !== shown.id) throw new Error(`topic ${shown.name} has just been deleted and created again`);
    return topicDeletion(visit, topic, partitions);
  });
}

function topicDeletion(visit: Visit, { name, id: topicId, mayHaveHoles }: wire.Topic, partitions: wire.PartitionStatus[]): Confirmation {
  const online = partitions.filter((p) => !p.error);
  const offline = partitions.length - online.length;
  const offsets = sum(online, (p) => p.endOffset - p.startOffset);
  const scheduled = sum(online, (p) => p.scheduled);
  const contents = [
    online.length > 0 && `${recordsInWords(mayHaveHoles, offsets)} (${bytes(sum(online, (p) => p.bytes))}) in ${plural(online.length, "partition")}`,
    scheduled > 0n && plural(scheduled, "scheduled record"),
    offline > 0 && `an unknown number of records in ${plural(offline, "offline partition")}`,
  ];
  return {
    title: `Delete ${name}?`,
    body: riskList([
      `This deletes ${contents.filter(Boolean).join(", ")}, any that arrive before you confirm, and every group's offsets in them. It cannot be undone.`,
      "Groups stay bound, and read the next topic of this name from its start.",
    ]),
    label: "Delete topic",
    typed: name,
    async act(signal) {
      await visit.admin.deleteTopic({ name, topicId }, { signal });
      location.assign(href("topics"));
      return `Deleted ${name}`;
    },
  };
}
