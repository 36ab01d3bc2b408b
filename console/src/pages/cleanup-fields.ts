// The fields that say when a topic's records are removed: retention, the size limit and compaction.
import type { wire } from "../api.js";
import { duration, exactBytes, millis, parseBytes, parseDuration } from "../format.js";
import { type Child, h } from "../ui/dom.js";
import { field, input, select } from "../ui/forms.js";
import { checkField, readField, setting, toDuration } from "../ui/settings.js";
import type { RetentionRule, TopicChange } from "./topic-config.js";

/** What the form for a new topic shows. They are the broker's defaults. */
const DEFAULT_AGE = "7 d";
const DEFAULT_TOMBSTONE_RETENTION = "1 d";

export interface CleanupFields {
  retention: Child;
  compaction: Child;
  sizeLimit: Child;
  change: () => Pick<TopicChange, "retention" | "retentionBytes" | "compact" | "tombstoneRetention">;
}

/** A field for a limit that the broker removes when compaction is turned on. */
interface LimitField<T> {
  element: HTMLElement;
  /** Whether it differs from how it was first shown. */
  changed: () => boolean;
  read: () => T;
  /** Shows no limit. */
  clear: () => void;
  /** Shows what it showed before `clear`. */
  restore: () => void;
}

/**
 * The fields of a topic that has this config, or of a new topic.
 *
 * Turning compaction on removes the retention and the size limit, unless the same request sets them. So ticking the box clears
 * those fields, and both are then sent even if they are as they were at first. The topic gets exactly what the form shows.
 */
export function cleanupFields(config: wire.TopicConfig | undefined): CleanupFields {
  const wasCompacted = config?.compact ?? false;
  const retention = retentionField(config?.retention?.rule);
  const sizeLimit = sizeLimitField(config?.retentionBytes ?? 0n);
  const compact = input({ type: "checkbox", checked: wasCompacted });
  const tombstoneAge = input({
    required: true,
    disabled: !wasCompacted,
    value: config?.tombstoneRetention ? duration(millis(config.tombstoneRetention)) : DEFAULT_TOMBSTONE_RETENTION,
  });
  const tombstones = setting(
    "Tombstone retention",
    tombstoneAge,
    (text) => toDuration(parseDuration(text)),
    "A record with no value is a tombstone, which deletes its key. Readers have at least this long to see it.",
  );
  compact.onchange = () => {
    tombstoneAge.disabled = !compact.checked;
    if (wasCompacted) return;
    for (const limit of [retention, sizeLimit]) {
      if (compact.checked) limit.clear();
      else limit.restore();
    }
  };
  return {
    retention: retention.element,
    compaction: [checkField("Compact", compact, "Keep only the last record of each key. Records with no key are refused."), tombstones.element],
    sizeLimit: sizeLimit.element,
    change() {
      const turnsOn = compact.checked && !wasCompacted;
      return {
        retention: turnsOn || retention.changed() ? { rule: retention.read() } : undefined,
        retentionBytes: turnsOn || sizeLimit.changed() ? sizeLimit.read() : undefined,
        compact: compact.checked === wasCompacted ? undefined : compact.checked,
        tombstoneRetention: compact.checked ? tombstones.change() : undefined,
      };
    },
  };
}

function retentionField(rule: wire.Retention["rule"] | undefined): LimitField<RetentionRule> {
  const kind = select([["age", "For a time"], ["forever", "Forever"], ["untilAcked", "Until acked"]], rule?.case);
  const age = input({ required: true, value: rule?.case === "age" ? duration(millis(rule.value)) : DEFAULT_AGE, placeholder: "7 d" });
  const choose = (value: string) => {
    kind.value = value;
    age.disabled = value !== "age";
  };
  kind.onchange = () => choose(kind.value);
  choose(kind.value);
  const text = () => (age.disabled ? kind.value : age.value);
  const initial = text();
  let beforeClear = kind.value;
  return {
    element: h("div", { class: "row" }, field("Keep records", kind), field("Time", age)),
    changed: () => text() !== initial,
    read() {
      if (kind.value === "forever" || kind.value === "untilAcked") return { case: kind.value, value: true };
      return { case: "age", value: toDuration(readField("Time", age, parseRetentionAge)) };
    },
    clear() {
      beforeClear = kind.value;
      choose("forever");
    },
    restore: () => choose(beforeClear),
  };
}

function parseRetentionAge(text: string): number {
  const ms = parseDuration(text);
  if (ms < 1000) throw new Error("it must be at least 1 s");
  return ms;
}

function sizeLimitField(limit: bigint): LimitField<bigint> {
  const size = input({ value: limit > 0n && exactBytes(limit), placeholder: "None" });
  const initial = size.value;
  let beforeClear = initial;
  return {
    element: field("Size limit", size, "For each partition, such as 10 GiB. Above it the oldest records are deleted. An until-acked topic refuses new ones instead."),
    changed: () => size.value !== initial,
    read: () => readField("Size limit", size, (text) => (text.trim() === "" ? 0n : parseBytes(text))),
    clear() {
      beforeClear = size.value;
      size.value = "";
    },
    restore: () => void (size.value = beforeClear),
  };
}
