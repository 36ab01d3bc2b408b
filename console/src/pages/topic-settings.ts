import type { wire } from "../api.js";
import { count, duration, exactBytes, millis } from "../format.js";
import { href, type Visit } from "../page.js";
import { type Child, h, patch } from "../ui/dom.js";
import { guardedButton } from "../ui/guarded.js";
import { card, dim, mono } from "../ui/parts.js";
import { facts } from "../ui/settings.js";
import { askToErase } from "./erase.js";
import { PARTITIONERS, retentionText } from "./topic-config.js";
import { askToChangeTopic, askToDeleteTopic } from "./topic-forms.js";
import { topicButton, topicFrame, type TopicState } from "./topic.js";
import { askToTrim } from "./trim.js";

export function topicSettingsPage(visit: Visit, name: string): Child {
  const body = h("div");
  const draw = (state: TopicState) => {
    const change = () => askToChangeTopic(visit, state.topic, (topic) => draw({ ...state, topic }));
    const actions = h(
      "span",
      { class: "actions" },
      topicButton(visit, "admin", name, "Change settings", change, "small"),
      topicButton(visit, "admin", name, "Trim…", () => askToTrim(visit, state.topic), "small"),
      // Unlike other changes, an erasure is allowed in a group's own topics.
      guardedButton(visit, { action: "admin", topic: name }, "Erase a key…", () => askToErase(visit, state.topic), "small"),
      topicButton(visit, "admin", name, "Delete topic", () => askToDeleteTopic(visit, state.topic), "small"),
    );
    patch(body, card(["Settings", actions], settings(state.topic)));
  };
  return [topicFrame(visit, name, href("topics", name, "settings"), draw, body), body];
}

function settings({ id, config, kafkaConfigs }: wire.Topic): Child {
  const { partitions = 0, replicas = 0, retentionBytes = 0n, segmentBytes = 0n, maxRecordBytes = 0 } = config ?? {};
  const atLimit = config?.retention?.rule.case === "untilAcked" ? "new records are refused" : "the oldest records are deleted";
  const kafka = Object.entries(kafkaConfigs).map(([name, value]) => `${name}=${value}`);
  return facts(
    ["Partitions", count(partitions)],
    ["Replicas", count(replicas)],
    ["Retention", retentionText(config)],
    ["Size limit", retentionBytes > 0n ? [exactBytes(retentionBytes), dim(` for each partition, above which ${atLimit}`)] : "None"],
    ["Compacted", config?.compact ? "Yes" : "No"],
    config?.compact === true && ["Tombstone retention", duration(millis(config.tombstoneRetention))],
    ["Segment size", exactBytes(segmentBytes)],
    ["Largest record", exactBytes(maxRecordBytes)],
    ["Partitioner", PARTITIONERS.find(([value]) => value === config?.partitioner)?.[1] ?? "unknown"],
    kafka.length > 0 && ["Kafka configs", kafka.sort().map((line) => h("div", { class: "wraps" }, mono(line)))],
    ["Id", mono(id)],
  );
}
