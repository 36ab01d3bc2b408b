import type { wire } from "../api.js";
import { count, duration, millis } from "../format.js";
import { href, type Visit } from "../page.js";
import { type Child, h, patch } from "../ui/dom.js";
import { guardedButton } from "../ui/guarded.js";
import { badge, card, dim, empty, link } from "../ui/parts.js";
import { facts } from "../ui/settings.js";
import { fillOnce, TableCard } from "../ui/table-card.js";
import type { Column } from "../ui/table.js";
import { filterText } from "./binding-filter.js";
import { askToBind, askToEditBinding, askToUnbind } from "./group-bindings.js";
import { askToChangeGroup, askToDeleteGroup } from "./group-forms.js";
import { type GroupState, isQueue } from "./group-state.js";
import { groupFrame } from "./group.js";

export function groupSettingsPage(visit: Visit, name: string): Child {
  const body = h("div", { class: "stack" });
  const top = h("div");
  const bindAction = h("span", { class: "actions" });
  const bindings = new TableCard<wire.Binding>(["Bindings", bindAction], { key: ({ topic, filter }) => `${topic} ${filterText(filter)}` });
  const action = (label: string, onclick: () => void) => guardedButton(visit, { action: "admin", group: name }, label, onclick, "small");

  const draw = (state: GroupState) => {
    const { group } = state.summary;
    if (!group) return;
    const onChanged = (group: wire.Group) => draw({ ...state, summary: { ...state.summary, group } });
    const actions = [action("Change settings", () => askToChangeGroup(visit, group, onChanged)), action("Delete group", () => askToDeleteGroup(visit, name))];
    patch(top, card(["Settings", h("span", { class: "actions" }, actions)], settings(group)));

    const rowActions = (binding: wire.Binding) => [
      action("Edit", () => askToEditBinding(visit, name, state, binding, onChanged)),
      action("Remove", () => askToUnbind(visit, name, binding, onChanged)),
    ];
    patch(bindAction, action("Add binding", () => askToBind(visit, group, onChanged)));
    bindings.show(group.bindings, [...BINDING_COLUMNS, ...(isQueue(group) ? [PRIORITY_COLUMN] : []), ["", rowActions, "num"]], empty("topics", "No bindings", "The group reads no topic."));
    fillOnce(body, top, bindings.element);
  };
  return [groupFrame(visit, name, href("groups", name, "settings"), draw, body), body];
}

const BINDING_COLUMNS: Column<wire.Binding>[] = [
  ["Topic", ({ topic, topicMissing }) => [link(href("topics", topic), topic), topicMissing && badge("Topic missing", "warn")], "long-name"],
  ["Filter", ({ filter }) => h("span", { class: filter ? "mono full-text" : "dim" }, filterText(filter)), "fill wrap detail"],
];

const PRIORITY_COLUMN: Column<wire.Binding> = ["Priority", ({ priority = 0 }) => count(priority), "num"];

function settings(group: wire.Group): Child {
  const { maxAttempts = 0, backoff, keyOrder, retains, ttl } = group.config ?? {};
  const createdByMember = group.createdByMember && dim(". Its first member created it, so until-acked topics remove nothing for it alone.");
  const notForKafka = () => group.kafkaProtocol !== "" && dim(". It does not apply to Kafka's clients.");
  return facts(
    ["Mode", isQueue(group) ? "Queue" : "Stream"],
    ["Attempts", [maxAttempts > 0 ? count(maxAttempts) : "No limit", notForKafka()]],
    ["Backoff", [duration(millis(backoff)), notForKafka()]],
    isQueue(group) && ["Key order", keyOrder ? "Yes" : "No"],
    isQueue(group) && ["Time to live", ttl ? duration(millis(ttl)) : "None"],
    ["Retains", [retains ? "Yes" : "No", createdByMember]],
  );
}
