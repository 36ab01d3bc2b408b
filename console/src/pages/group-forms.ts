// The dialogs that create, change and delete a group.
import { toPosition, wire } from "../api.js";
import { duration, millis, parseDuration, plural } from "../format.js";
import { href, type Visit } from "../page.js";
import { ask, type Confirmation, confirmAfterReading } from "../ui/dialogs.js";
import { type Child, h } from "../ui/dom.js";
import { field, input, parsePosition, positionFields, select, submitButton } from "../ui/forms.js";
import { button } from "../ui/parts.js";
import { applyChange, changesNothing, checkSetting, moreSettings, riskList, setting, toDuration } from "../ui/settings.js";
import { type Filter, FilterFields } from "./binding-filter.js";
import { describeAgain, type OnChanged, showWarnings, topicInput, topicSuggestions, updateGroup } from "./group-changes.js";
import { type GroupState, isCaughtUp, isQueue, lagIn, lagInWords, topicsOf } from "./group-state.js";
import { prioritySetting, ttlSetting } from "./queue-fields.js";

const MAX_INT32 = 2 ** 31 - 1;

/** The fields of a group that has this config, or of a new group with the broker's defaults. */
function configFields(config?: wire.GroupConfig) {
  const attempts = setting(
    "Attempts",
    input({ type: "number", required: true, min: 0, max: MAX_INT32, value: config?.maxAttempts ?? 3 }),
    Number,
    "Failures before a record is dead-lettered. 0 is no limit.",
  );
  const backoff = setting(
    "Backoff",
    input({ value: config ? duration(millis(config.backoff)) : "1 s" }),
    (text) => toDuration(parseDuration(text)),
    "The wait after a first failure, at most 1 h. It then doubles.",
  );
  const ttl = ttlSetting(millis(config?.ttl), "A record that is not delivered within this time becomes a dead letter.");
  const keyOrder = checkSetting("Keep each key in order", config?.keyOrder ?? true, "A record waits until the earlier ones of its key are settled.");
  const retains = checkSetting(
    "Retain unsettled records",
    config?.retains ?? true,
    "Until-acked topics keep what the group has yet to settle. For a queue, so do topics that keep records for a time.",
  );
  return {
    body: [h("div", { class: "row top-aligned" }, attempts.element, backoff.element), ttl.element, keyOrder.element, retains.element],
    /** Only a queue can turn key order off, or have a time to live. */
    showQueueFields(queue: boolean) {
      keyOrder.element.hidden = !queue;
      ttl.element.hidden = !queue;
    },
    change() {
      const ttlMs = ttl.element.hidden ? undefined : ttl.change();
      return {
        maxAttempts: attempts.change(),
        backoff: backoff.change(),
        ttl: ttlMs === undefined ? undefined : toDuration(ttlMs),
        keyOrder: keyOrder.element.hidden ? undefined : keyOrder.change(),
        retains: retains.change(),
      };
    },
  };
}

interface NewBinding {
  topic: string;
  filter?: Filter;
  priority?: number;
}

/** A list of bindings that the user can add to and remove from. It begins with one. Only a queue's have a priority. */
function bindingList(): { body: Child; values: () => NewBinding[]; showPriorities: (queue: boolean) => void } {
  const list = h("div", { class: "stack" });
  const readers = new Set<() => NewBinding>();
  const priorities: HTMLFieldSetElement[] = [];
  let isForQueue = false;
  const showPriorities = (queue: boolean) => {
    isForQueue = queue;
    for (const fieldset of priorities) {
      fieldset.hidden = !queue;
      fieldset.disabled = !queue;
    }
  };
  const addButton = button("Add a binding", () => add().focus(), "small");
  const add = () => {
    const topic = topicInput();
    const filter = new FilterFields();
    const priority = prioritySetting();
    const priorityRow = h("fieldset", { class: "row" }, priority.element);
    priorities.push(priorityRow);
    showPriorities(isForQueue);
    const read = () => ({ topic: topic.value.trim(), filter: filter.value(), priority: isForQueue ? priority.change() : undefined });
    const remove = () => {
      readers.delete(read);
      element.remove();
      addButton.focus();
    };
    const top = h("div", { class: "row" }, field("Topic", topic), button("Remove binding", remove, "quiet"));
    const element = h("fieldset", { class: "binding stack", "aria-label": "Binding" }, top, filter.element, priorityRow);
    readers.add(read);
    list.append(element);
    return topic;
  };
  add();
  return { body: [list, h("div", {}, addButton)], values: () => [...readers].map((read) => read()), showPriorities };
}

export function askToCreateGroup(visit: Visit): void {
  const nameInput = input({ required: true, maxlength: 242, placeholder: "billing" });
  const mode = select([["stream", "Stream: members share partitions"], ["queue", "Queue: members share records"]]);
  const bindings = bindingList();
  const from = positionFields("Start at", "earliest");
  const fields = configFields();
  mode.onchange = () => {
    fields.showQueueFields(mode.value === "queue");
    bindings.showPriorities(mode.value === "queue");
  };
  fields.showQueueFields(false);
  ask(visit, {
    title: "New group",
    body: [
      field("Name", nameInput, "Letters, digits, dots, dashes and underscores."),
      field("Mode", mode, "It cannot change later."),
      bindings.body,
      h("div", { class: "row" }, from.fields),
      moreSettings(fields.body),
      topicSuggestions(visit),
    ],
    submit: submitButton("Create"),
    async act(signal) {
      const name = nameInput.value.trim();
      const start = toPosition(parsePosition(from.text()));
      const request = {
        name,
        mode: mode.value === "queue" ? wire.GroupMode.QUEUE : wire.GroupMode.STREAM,
        config: fields.change(),
        bindings: bindings.values().map((binding) => ({ ...binding, start })),
      };
      const { warnings } = await visit.admin.createGroup(request, { signal });
      showWarnings(warnings);
      location.assign(href("groups", name));
      return `Created ${name}`;
    },
  });
}

export function askToChangeGroup(visit: Visit, group: wire.Group, onChanged: OnChanged): void {
  const { name } = group;
  const fields = configFields(group.config);
  fields.showQueueFields(isQueue(group));
  const release = checkSetting(
    "Let until-acked topics remove what it has settled",
    false,
    "Its first member created this group, so its acks and commits alone remove nothing.",
  );
  ask(visit, {
    title: `Settings of ${name}`,
    body: [fields.body, group.createdByMember && release.element],
    submit: submitButton("Save"),
    async act(signal) {
      const config = fields.change();
      config.retains ??= release.change(); // Setting it is what clears Group.createdByMember.
      if (changesNothing(config)) return "Nothing was changed";
      const current = await describeAgain(visit, name, signal);
      return applyChange(visit, signal, {
        title: `Change ${name}?`,
        label: "Change group",
        risks: [...risksOfRetains(current, config.retains), ...risksOfTtl(current, config.ttl)],
        async act(signal) {
          await updateGroup(visit, { name, config }, signal, onChanged);
          return `Changed ${name}`;
        },
      });
    },
  });
}

/** Says which records a change of the setting retains lets topics delete. */
function risksOfRetains(state: GroupState, retains: boolean | undefined): string[] {
  const { group } = state.summary;
  if (retains === true && (group?.createdByMember || !group?.config?.retains)) {
    return ["Until-acked topics will delete the records that this group and their other retaining groups have all settled or passed over."];
  }
  if (retains !== false || !group?.config?.retains) return [];
  const behind = topicsOf(group).filter((topic) => !isCaughtUp(lagIn(state, topic)));
  return behind.map((topic) => `Topic ${topic} may no longer keep records for the group, which has ${lagInWords(lagIn(state, topic))} left to process there.`);
}

/** Says that a new or shorter time to live applies to the records that wait already. */
function risksOfTtl({ summary }: GroupState, ttl: { seconds: bigint; nanos: number } | undefined): string[] {
  const [before, after] = [millis(summary.group?.config?.ttl), millis(ttl)];
  if (after === 0 || (before !== 0 && before <= after) || isCaughtUp(summary)) return [];
  return [`The queue has ${lagInWords(summary)} left to process. Those older than ${duration(after)} become dead letters at once.`];
}

export function askToDeleteGroup(visit: Visit, name: string): void {
  void confirmAfterReading(visit, async ({ signal }) => groupDeletion(visit, name, await describeAgain(visit, name, signal)));
}

function groupDeletion(visit: Visit, name: string, { summary, partitions }: GroupState): Confirmation {
  const risks = [`This deletes the group's offsets in ${plural(partitions.length, "partition")}, and ${plural(summary.deadLetters, "dead letter")}. It cannot be undone.`];
  if (!isCaughtUp(summary)) risks.push(`It has ${lagInWords(summary)} left to process, which no topic will keep for it any more.`);
  return {
    title: `Delete ${name}?`,
    body: riskList(risks),
    label: "Delete group",
    typed: name,
    async act(signal) {
      await visit.admin.deleteGroup({ name }, { signal });
      location.assign(href("groups"));
      return `Deleted ${name}`;
    },
  };
}
